// The numbers behind polynomials.inc. Polynomials are weighted minimax fits, with the constant term first.
#pragma once

#include <array>

// The functions of one operand that polynomials.inc has.
// clang-format off
#define TENON_UNARY_POLYNOMIALS(EACH) \
  EACH(exp) EACH(expm1) EACH(log) EACH(log1p) EACH(log2) EACH(sin) EACH(cos) EACH(tanh) EACH(erf) EACH(erfc) \
  EACH(sigmoid) EACH(softplus) EACH(gelu) EACH(silu)
// clang-format on

namespace tenon::cpu {

template <class T>
struct MathConstants;

template <>
struct MathConstants<float> {
  // Beyond these, the function has reached its limit to working precision.
  static constexpr float exp_overflow = 89, exp_underflow = -110, normal_exp_underflow = -88;
  static constexpr float tanh_limit = 10, erf_limit = 4, erfc_limit = 10.25F, gelu_limit = 6;

  // Sums of parts. All but the last are short, so that their multiples are exact without a fused multiply-add.
  static constexpr std::array ln2{0.69314575F, 1.4286068e-06F};
  static constexpr std::array half_pi{1.5703125F, 0.0004837513F, 7.5495336e-08F, 2.563283e-12F, 6.123234e-17F};
  static constexpr float half_pi_reach = 12000;
  // With a fused multiply-add, fewer and longer parts reach further.
  static constexpr std::array fused_half_pi{1.5707964F, -4.371139e-08F, -1.7151245e-15F};
  static constexpr float fused_half_pi_reach = 100000;

  // (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
  static constexpr std::array exp{0.49999997F, 0.16666542F, 0.04166721F, 0.008366645F, 0.0013882086F};
  // (log(1 + f) - f) / f^2 for 1 + f in [sqrt(1/2), sqrt(2)].
  static constexpr std::array log{-0.4999999F,  0.33333948F, -0.2500175F, 0.19962107F,
                                  -0.16570587F, 0.14917725F, -0.1430725F, 0.08735369F};
  // -log(erfc(a)) / a - 1 for a in [0, erf_limit].
  static constexpr std::array erf{0.12837921F,    0.63661647F,   0.102814406F,    -0.019321699F,
                                  0.00020569083F, 0.0012517624F, -0.00038100407F, 4.070791e-05F};
  // -log(erfc(a / sqrt(2))) / a - 1 for a in [0, gelu_limit].
  static constexpr std::array gelu{-0.20211497F,   0.31830394F,     0.036361024F,  -0.004833889F,  1.9322582e-05F,
                                   0.00018005309F, -4.6412246e-05F, 5.672788e-06F, -2.8878628e-07F};
  // ((1 + 2a) exp(a^2) erfc(a) - 1) / u in powers of u - 1/2, where u = a / (a + 3), for a in [0, erfc_limit].
  static constexpr std::array erfc{0.50601614F, -1.5545168F,  2.7285342F, -3.382725F,   2.9487853F,
                                   -1.5266649F, 0.007086242F, 0.6431005F, -0.26007587F, -0.27417177F};
  // (sin(r) / r - 1) / r^2 and (cos(r) - 1) / r^2 in powers of r^2, for |r| <= pi / 4.
  static constexpr std::array sin{-0.16666654F, 0.008332131F, -0.0001951084F};
  static constexpr std::array cos{-0.5F, 0.041666616F, -0.0013886591F, 2.4375082e-05F};
};

// As for float, except where it says otherwise.
template <>
struct MathConstants<double> {
  static constexpr double exp_overflow = 710, exp_underflow = -760, normal_exp_underflow = -709;
  static constexpr double tanh_limit = 20, erf_limit = 6, erfc_limit = 27.5, gelu_limit = 8.75;

  static constexpr std::array ln2{0.6931471805601177, -1.7239444525614835e-13};
  static constexpr std::array half_pi{1.5707963276654482, -8.705515692000731e-10, -3.503434396954818e-19,
                                      -1.1351118607522202e-28};
  static constexpr double half_pi_reach = 1e7;
  static constexpr std::array fused_half_pi = half_pi;
  static constexpr double fused_half_pi_reach = half_pi_reach;

  static constexpr std::array exp{0.5000000000000006,     0.16666666666666585,    0.041666666666575466,
                                  0.00833333333339128,    0.0013888888932042055,  0.00019841269716128234,
                                  2.4801504654684735e-05, 2.7557409320949435e-06, 2.762629830115845e-07,
                                  2.505347520123237e-08};
  // (log(1 + f) / s - 2) / s^2 in powers of s^2, where s = f / (2 + f), for 1 + f in [sqrt(1/2), sqrt(2)].
  static constexpr std::array log{0.6666666666666734,  0.39999999999415786, 0.285714287421457, 0.2222219859657777,
                                  0.18183563210305387, 0.15314076328130002, 0.1479571927044237};
  static constexpr std::array erf{
      0.12837916709551256,     0.6366197723675909,      0.102772603301315,       -0.01912844699308391,
      -0.00020919485406260092, 0.0016962076709623308,   -0.0005901324358086205,  2.5904520049959576e-05,
      6.442041932471559e-05,   -2.957556519731584e-05,  3.1695190798284577e-06,  3.133139785725265e-06,
      -2.0373511681052786e-06, 5.707504851612139e-07,   -1.1776151622051832e-08, -6.57025177010381e-08,
      3.457364575458972e-08,   -1.0770174838543577e-08, 2.3598177990785253e-09,  -3.759552561393609e-10,
      4.300376758716414e-11,   -3.363169632790252e-12,  1.614263206453827e-13,   -3.590745958601476e-15};
  static constexpr std::array gelu{
      -0.20211543919714373,    0.31830988618428674,    0.036335602347924274,    -0.004782111657614157,
      -3.698130283189433e-05,  0.00021202798815436348, -5.216630423356234e-05,  1.6298315242650464e-06,
      2.830947800599294e-06,   -9.058374929258828e-07, 5.353444992835309e-08,   6.067880897708258e-08,
      -2.9158659069129638e-08, 7.483711788527506e-09,  -1.1706630494069598e-09, 6.75998887228051e-11,
      1.956977959907328e-11,   -6.96881525765037e-12,  1.2273846058691308e-12,  -1.4356415234352152e-13,
      1.1614108851203135e-14,  -6.304221949214102e-16, 2.0783263886881794e-17,  -3.1558722741663175e-19};
  static constexpr std::array erfc{
      0.5060161165394593,    -1.5545166575772407,   2.728534960326886,    -3.3827473814107516,   2.948737533529446,
      -1.5257613168925022,   0.008896724398311847,  0.6297308468875175,   -0.2924522403456185,   -0.21364345499248885,
      0.21191998630740003,   0.0885606024852868,    -0.13658246210494848, -0.056079537022847264, 0.08829335785770596,
      0.05027679246414931,   -0.054737587220419055, -0.04835530363787894, 0.028058913857565492,  0.03804813579629468,
      -0.008282163375294893, -0.016486349716504027};
  static constexpr std::array sin{-0.16666666666666627,   0.008333333333321294,   -0.00019841269828876158,
                                  2.7557313357665974e-06, -2.505070423813863e-08, 1.5893592550762455e-10};
  static constexpr std::array cos{-0.5,
                                  0.04166666666666644,
                                  -0.0013888888888859158,
                                  2.480158728263282e-05,
                                  -2.755731273889019e-07,
                                  2.0875534147331816e-09,
                                  -1.1350911606263671e-11};
};

}  // namespace tenon::cpu
