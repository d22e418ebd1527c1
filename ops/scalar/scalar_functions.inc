// The scalar functions, one to a row. Front end, reference, derivatives and kernels are all made from this table.
//
//   SCALAR(name, arity, domain, algebra, value, tangent through a, tangent through b)
//
// `value` is C++ on the elements a and b, of type T. A tangent is a graph expression of the operands a and b, the
// result y, and that operand's tangent d; `zero` is none.
// clang-format off
SCALAR(add,            2, any,    sum,      wrapping_add(a, b),           d, d)
SCALAR(subtract,       2, number, linear,   wrapping_subtract(a, b),      d, -d)
SCALAR(negative,       1, number, linear,   wrapping_negative(a),         -d, zero)
SCALAR(multiply,       2, any,    product,  wrapping_multiply(a, b),      d * b, d * a)
SCALAR(divide,         2, real,   quotient, a / b,                        d / b, d * (-y / b))
SCALAR(absorbing_multiply, 2, real, product, ((a == 0) | (b == 0)) ? T{} : a * b, absorbing_multiply(d, b), absorbing_multiply(d, a))
SCALAR(floor_divide,   2, number, plain,    floor_quotient_of(a, b),      zero, zero)
SCALAR(mod,            2, number, plain,    floor_remainder_of(a, b),     d, d * -floor_divide(a, b))
SCALAR(maximum,        2, any,    plain,    ((a > b) | is_nan(a)) ? a : b,  if_chosen(d, a > b, a == b), if_chosen(d, b > a, a == b))
SCALAR(minimum,        2, any,    plain,    ((a < b) | is_nan(a)) ? a : b,  if_chosen(d, a < b, a == b), if_chosen(d, b < a, a == b))

SCALAR(less,           2, test,   plain,    a < b,                        zero, zero)
SCALAR(less_equal,     2, test,   plain,    a <= b,                       zero, zero)
SCALAR(equal,          2, test,   symmetric, a == b,                      zero, zero)
SCALAR(not_equal,      2, test,   symmetric, a != b,                      zero, zero)
SCALAR(bitwise_and,    2, bits,   symmetric, a & b,                       zero, zero)
SCALAR(bitwise_or,     2, bits,   symmetric, a | b,                       zero, zero)

SCALAR(abs,            1, any,    plain,    magnitude_of(a),              d * sign(a), zero)
SCALAR(sign,           1, number, plain,    sign_of(a),                   zero, zero)
SCALAR(floor,          1, real,   plain,    std::floor(a),                zero, zero)
SCALAR(ceil,           1, real,   plain,    std::ceil(a),                 zero, zero)
SCALAR(round,          1, real,   plain,    std::nearbyint(a),            zero, zero)
SCALAR(relu,           1, number, plain,    a <= 0 ? T{} : a,             where(gate(y > 0), d, 0), zero)

SCALAR(square,         1, any,    plain,    wrapping_multiply(a, a),      d * (2 * a), zero)
SCALAR(sqrt,           1, real,   plain,    std::sqrt(a),                 d / (2 * y), zero)
SCALAR(rsqrt,          1, real,   plain,    1 / std::sqrt(a),             d * (-0.5 * y / a), zero)
SCALAR(pow,            2, number, plain,    power_of(a, b),               d * absorbing_multiply(b, pow(a, b - 1)), d * absorbing_multiply(y, log(where((a == 0) & (b == 0), 1, a))))
SCALAR(exp,            1, real,   plain,    std::exp(a),                  d * y, zero)
SCALAR(expm1,          1, real,   plain,    std::expm1(a),                d * exp(a), zero)
SCALAR(log,            1, real,   plain,    std::log(a),                  d / a, zero)
SCALAR(log1p,          1, real,   plain,    std::log1p(a),                d / (1 + a), zero)
SCALAR(log2,           1, real,   plain,    std::log2(a),                 d / (a * ln2), zero)
SCALAR(logaddexp,      2, real,   plain,    log_add_exp(a, b),            d * share_of_exps(a, b), d * share_of_exps(b, a))

SCALAR(sin,            1, real,   plain,    std::sin(a),                  d * cos(a), zero)
SCALAR(cos,            1, real,   plain,    std::cos(a),                  d * -sin(a), zero)
SCALAR(tan,            1, real,   plain,    std::tan(a),                  d * (1 + square(y)), zero)
SCALAR(asin,           1, real,   plain,    std::asin(a),                 d * rsqrt((1 - a) * (1 + a)), zero)
SCALAR(acos,           1, real,   plain,    std::acos(a),                 d * -rsqrt((1 - a) * (1 + a)), zero)
SCALAR(atan,           1, real,   plain,    std::atan(a),                 d / (1 + square(a)), zero)
SCALAR(atan2,          2, real,   plain,    std::atan2(a, b),             d * (b / (square(a) + square(b))), d * (-a / (square(a) + square(b))))
SCALAR(sinh,           1, real,   plain,    std::sinh(a),                 d * cosh(a), zero)
SCALAR(cosh,           1, real,   plain,    std::cosh(a),                 d * sinh(a), zero)
SCALAR(tanh,           1, real,   plain,    std::tanh(a),                 d * (1 - square(y)), zero)

SCALAR(erf,            1, real,   plain,    std::erf(a),                  d * (2 * inv_sqrtpi * exp(-square(a))), zero)
SCALAR(erfc,           1, real,   plain,    std::erfc(a),                 d * (-2 * inv_sqrtpi * exp(-square(a))), zero)
SCALAR(lgamma,         1, real,   plain,    log_gamma(a),                 d * polygamma(0, a), zero)
SCALAR(polygamma,      2, real,   plain,    polygamma_of(a, b),           zero, d * polygamma(a + 1, b))
SCALAR(sigmoid,        1, real,   plain,    logistic(a),                  d * (y * (1 - y)), zero)
SCALAR(times_sigmoid,  2, real,   plain,    a / (1 + std::exp(-b)),       d * times_sigmoid(1, b), d * times_sigmoid(y, -b))
SCALAR(softplus,       1, real,   plain,    log_add_exp(a, T{}),          d * times_sigmoid(1, a), zero)
SCALAR(gelu,           1, real,   plain,    gated(a, normal_cdf(a)),      d * (0.5 * erfc(a * (-1 / sqrt2)) + absorbing_multiply(a, inv_sqrtpi / sqrt2 * exp(-0.5 * square(a)))), zero)
SCALAR(silu,           1, real,   plain,    gated(a, logistic(a)),        d * (sigmoid(a) + absorbing_multiply(y, 1 - sigmoid(a))), zero)

SCALAR(threefry,       2, key,    plain,    threefry_of(a, b),            zero, zero)
SCALAR(top_bits,       2, key,    plain,    top_bits_of(a, b),            zero, zero)

SCALAR(asinh,          1, real,   plain,    std::asinh(a),                d * inverse_hypotenuse(a), zero)
SCALAR(acosh,          1, real,   plain,    std::acosh(a),                d * (rsqrt(a - 1) * rsqrt(a + 1)), zero)
SCALAR(atanh,          1, real,   plain,    std::atanh(a),                d / one_minus_square(a), zero)

SCALAR(erfinv,         1, real,   plain,    normal::inverse_erf<T>(a),    d * (0.5 / inv_sqrtpi * exp(square(y))), zero)
SCALAR(ndtri,          1, real,   plain,    normal::inverse_cdf<T>(a),    d * (sqrt2 / inv_sqrtpi * exp(0.5 * square(y))), zero)
SCALAR(ndtr,           1, real,   plain,    normal::cdf<T>(a),            d * normal_density(a), zero)
SCALAR(log_ndtr,       1, real,   plain,    normal::log_cdf<T>(a),        d * log_ndtr_derivative(1, a), zero)
SCALAR(log_ndtr_derivative, 2, real, plain, normal::log_cdf_derivative(a, b), zero, d * log_ndtr_derivative(a + 1, b))
// clang-format on
