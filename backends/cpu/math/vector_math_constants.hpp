// The numbers behind this folder's functions. Polynomials are weighted fits that come close to minimax, with the
// constant term first.
#pragma once

#include <array>

namespace tenon::cpu {

// The function  at_pivot + (x - pivot) * (slope + over(x) / under(x)).  The quotient, which has most of the rounding
// error, is a small part of it.
template <class T, std::size_t Over, std::size_t Under>
struct PivotedQuotient {
  T pivot, at_pivot, slope;
  std::array<T, Over> over;
  std::array<T, Under> under;
};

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
  // (log(1 + f) / s - 2) / s^2 in powers of s^2, where s = f / (2 + f), for f in [0, 1].
  static constexpr std::array unit_log1p{0.6666641F, 0.40021732F, 0.279987F, 0.28026292F};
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
  // The same as for sin: of tan up to pi / 4, of asin up to 1/2, and of atan and sinh up to 1.
  static constexpr std::array tan{0.33333352F,  0.1333259F,      0.05406752F,  0.021244833F,
                                  0.010929727F, -2.7310938e-05F, 0.0044332813F};
  static constexpr std::array asin{0.16666752F, 0.074953124F, 0.045468602F, 0.024187932F, 0.042152528F};
  static constexpr std::array atan{-0.3333315F, 0.19993699F,  -0.14210448F, 0.10663604F,
                                   -0.0754709F, 0.043151375F, -0.01633077F, 0.002911419F};
  static constexpr std::array sinh{0.16666716F, 0.008330274F, 0.00020372833F};
  // (log(1 + f) - 2s - 2s^3 / 3) / s^5 in powers of s^2, where s = f / (2 + f); and 2/3 as a sum.
  static constexpr std::array precise_log{0.40000153F, 0.28547096F, 0.2341939F};
  static constexpr std::array two_thirds{0.6666667F, -1.9868216e-08F};

  // What Stirling's formula lacks, times x, and (digamma(x) - log(x) + 1 / 2x) x^2. In powers of 1 / x^2, for x >= 4.
  static constexpr std::array stirling{0.08333332F, -0.0027760689F, 0.00073568965F};
  static constexpr std::array digamma_tail{-0.08333318F, 0.008318178F, -0.0035319915F};
  // (x - 1) (x - 2) / lgamma(x) for x in [1/2, 4].
  static constexpr PivotedQuotient<float, 5, 5> lgamma{1.3899382F,
                                                       2,
                                                       0.5,
                                                       {0.6087833F, 3.597905F, 2.196992F, -0.32786468F, -0.068419375F},
                                                       {1.0F, 9.892947F, 15.901745F, 5.2149777F, 0.26696414F}};
  // (digamma(1 + x) - digamma(1 + root)) / (x - root) for x in [0, 4]; and that root of digamma, as a sum.
  static constexpr PivotedQuotient<float, 4, 4> digamma{2.0648992F,
                                                        0.4375,
                                                        0,
                                                        {-0.20606123F, -0.16243938F, -0.023488509F, -4.316997e-05F},
                                                        {1.0F, 1.5613116F, 0.6227291F, 0.059402242F}};
  static constexpr std::array digamma_root{1.4616321F, 1.243815e-08F};
  // (trigamma(1 + x) - u) / u^3 as a quotient in powers of u = 1 / (x + 1/2), for x >= 0.
  static constexpr std::array trigamma_over{-0.08334265F, -0.14286289F, -0.11252158F};
  static constexpr std::array trigamma_under{1.0F, 1.7167296F, 1.6808559F, 0.6831175F, 0.11467377F};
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
  static constexpr std::array fused_half_pi{1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33};
  static constexpr double fused_half_pi_reach = 1e13;

  static constexpr std::array exp{0.5000000000000006,     0.16666666666666585,    0.041666666666575466,
                                  0.00833333333339128,    0.0013888888932042055,  0.00019841269716128234,
                                  2.4801504654684735e-05, 2.7557409320949435e-06, 2.762629830115845e-07,
                                  2.505347520123237e-08};
  // (log(1 + f) / s - 2) / s^2 in powers of s^2, where s = f / (2 + f), for 1 + f in [sqrt(1/2), sqrt(2)].
  static constexpr std::array log{0.6666666666666734,  0.39999999999415786, 0.285714287421457, 0.2222219859657777,
                                  0.18183563210305387, 0.15314076328130002, 0.1479571927044237};
  static constexpr std::array unit_log1p{
      0.6666666666666631, 0.400000000001561,   0.2857142854797859,  0.22222223962786977, 0.18181744149003262,
      0.1538655548814328, 0.13301028225391387, 0.12105677671706987, 0.08341798711051779, 0.17015571260699588};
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
  static constexpr std::array tan{0.33333333333332704,    0.13333333333424593,    0.053968253921939366,
                                  0.021869489721798245,   0.008863217580811556,   0.00359230332571381,
                                  0.0014546716032529064,  0.0005954275280448524,  0.00022131118806762533,
                                  0.00013872587854207,    -2.948744183161825e-05, 9.23029699682289e-05,
                                  -4.641581075309469e-05, 2.1233548763840506e-05};
  static constexpr std::array asin{0.16666666666665408,  0.0750000000033672,    0.0446428568287581,
                                   0.03038195911448799,  0.022371758664143544,  0.017359694743553682,
                                   0.013885339665635453, 0.012168503563754842,  0.006531109217534484,
                                   0.01951955620067431,  -0.016210452301977898, 0.03190275609719877};
  static constexpr std::array atan{
      -0.3333333333333306,   0.19999999999950321,   -0.1428571428251804,     0.11111111005508444,
      -0.09090906978105805,  0.0769227956534176,    -0.06666401920013777,    0.05880515552155469,
      -0.052534655110509296, 0.04722146210310956,   -0.0421872595879521,     0.03663281596909276,
      -0.029889604505473084, 0.0219674969090403,    -0.0138843227772836,     0.007185063904631338,
      -0.002879050759480996, 0.0008292545661152597, -0.00015171373070613713, 1.3180327011169864e-05};
  static constexpr std::array sinh{0.16666666666666669,   0.00833333333333297,   0.00019841269841531245,
                                   2.755731913035252e-06, 2.505212686199106e-08, 1.605699996498395e-10,
                                   7.765916639889516e-13};
  static constexpr std::array precise_log{0.4000000000000227,  0.2857142857009277,  0.22222222520993498,
                                          0.18181784282857627, 0.15386760873910707, 0.1325674162180478,
                                          0.13196986377911543};
  static constexpr std::array two_thirds{0.6666666666666666, 3.700743415417188e-17};

  static constexpr std::array stirling{0.08333333333333119,    -0.002777777776072355, 0.000793650395786495,
                                       -0.0005951960386334574, 0.000839352923958326,  -0.0018374167875427022,
                                       0.004779192959631634,   -0.008768767803892156};
  static constexpr std::array digamma_tail{-0.08333333333332406, 0.008333333327149296,  -0.003968252540080588,
                                           0.004166503400719928, -0.007565028035252297, 0.020654843816359302,
                                           -0.07173225431428244, 0.23721915796027285,   -0.46508702364902166};
  static constexpr PivotedQuotient<double, 10, 10> lgamma{
      1.3899382757424545,
      2,
      0.5,
      {0.6841056503036351, 27.166855761126758, 230.08867171008194, 638.2175798876141, 648.3413110882911,
       210.12522190834798, -9.420423731140218, -10.933867408656516, -0.949049169300799, -0.01446938090869029},
      {1.0, 49.683088867190335, 544.2780903230167, 2095.536933934554, 3365.3456265838768, 2396.0072353091723,
       756.8726536654463, 99.39802624098611, 4.56582572875806, 0.046126198675021116}};
  static constexpr PivotedQuotient<double, 8, 8> digamma{
      2.0648991075646554,
      0.4375,
      0,
      {-0.206061280952883, -0.315335929199749, -0.17537792718358555, -0.04483458725148555, -0.005422070770145991,
       -0.0002819909867249776, -4.5933368817525235e-06, -3.4503247565749093e-10},
      {1.0, 2.303317291066347, 1.9333380676382366, 0.7720620748155743, 0.15736725928884132, 0.016045122753162708,
       0.0007298688744076767, 1.0705447348488768e-05}};
  static constexpr std::array digamma_root{1.4616321449683622, 9.549995429965697e-17};
  static constexpr std::array trigamma_over{-0.08333333333321473, -0.9537685924183482, -5.200724533028912,
                                            -16.988662484595753,  -35.549330796272905, -47.61547167946208,
                                            -38.128919887133605,  -14.39652826007915,  2.7981260816728805e-07};
  static constexpr std::array trigamma_under{1.0,
                                             11.445223108790442,
                                             62.75869441116723,
                                             207.86977737484418,
                                             448.280738912476,
                                             640.9720178018313,
                                             597.4736696244677,
                                             344.08595742253,
                                             109.17296638476354,
                                             14.39652269520318};
};

}  // namespace tenon::cpu
