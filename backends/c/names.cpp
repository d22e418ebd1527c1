#include "backends/c/names.hpp"

#include <algorithm>
#include <array>

namespace tenon::c99 {
namespace {

// Each list has a space on both sides of every word.
constexpr std::string_view keywords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield"
    " compl concept const const_cast consteval constexpr constinit continue decltype default delete do double"
    " dynamic_cast else enum explicit export extern false float for friend goto if inline int long main mutable"
    " namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast"
    " requires restrict return short signed sizeof static static_assert static_cast std struct switch template this"
    " thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile while xor"
    " xor_eq ";

// These also come with f or l behind them, and c in front.
constexpr std::string_view mathematics =
    " abs acos acosh arg asin asinh atan atan2 atanh cbrt ceil conj copysign cos cosh drem erf erfc exp exp10 exp2"
    " expm1 fabs fdim finite floor fma fmax fmin fmod fpclassify frexp gamma hypot ilogb imag infinity isfinite"
    " isgreater isgreaterequal isinf isless islessequal islessgreater isnan isnormal isunordered j0 j1 jn ldexp lgamma"
    " llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter nextdown nexttoward nextup pow"
    " pow10 proj real remainder remquo rint round roundeven scalb scalbln scalbn signbit signgam significand sin sincos"
    " sinh sqrt tan tanh tgamma trunc y0 y1 yn ";

constexpr std::string_view library =
    " BUFSIZ EDOM EOF ERANGE FILE I INFINITY MAXFLOAT NAN NULL abort access aligned_alloc alloca assert atexit atof"
    " atoi atol basename bcmp bcopy bsearch bzero calloc clock close complex div errno exit fclose feof ferror fflush"
    " ffs fgetc fgets fopen fork fprintf fputc fputs fread free fscanf fseek ftell fwrite getc getchar getenv gets"
    " i386 imaxabs index isalnum isalpha isascii isblank iscntrl isdigit isgraph islower isprint ispunct isspace"
    " isupper iswalnum iswalpha iswblank iswcntrl iswdigit iswgraph iswlower iswprint iswpunct iswspace iswupper"
    " iswxdigit isxdigit labs ldiv link linux llabs longjmp malloc math_errhandling memccpy memchr memcmp memcpy"
    " memmem memmove mempcpy memset offsetof open pause perror pipe printf putc putchar puts qsort raise rand random"
    " read realloc remove rename rewind rindex scanf select setjmp signal sleep snprintf sprintf srand sscanf stderr"
    " stdin stdout stpcpy stpncpy strcasecmp strcat strchr strcmp strcoll strcpy strcspn strdup strerror strftime"
    " strlen strncasecmp strncat strncmp strncpy strndup strnlen strpbrk strrchr strsep strsignal strspn strstr"
    " strtod strtof strtok strtol strtoul strxfrm system time toascii tolower toupper towlower towupper unix va_arg"
    " va_copy va_end va_list va_start vfprintf vfscanf vprintf vscanf vsnprintf vsprintf vsscanf wait write ";

constexpr std::array<std::string_view, 19> macro_prefixes{
    "DBL_",   "FLT_",  "FP_", "HUGE_", "INT8",  "INT16",    "INT32", "INT64",  "INT_", "INTMAX",
    "INTPTR", "MATH_", "M_",  "SIG_",  "SIZE_", "PTRDIFF_", "UINT",  "WCHAR_", "WINT_"};

bool is_listed(std::string_view list, std::string_view word) {
  return list.find(" " + std::string(word) + " ") != std::string_view::npos;
}

bool is_mathematics(std::string_view word) {
  const auto in_any_precision = [](std::string_view stem) {
    const bool has_suffix = stem.ends_with('f') || stem.ends_with('l');
    return is_listed(mathematics, stem) || (has_suffix && is_listed(mathematics, stem.substr(0, stem.size() - 1)));
  };
  return in_any_precision(word) || (word.starts_with('c') && in_any_precision(word.substr(1)));
}

bool is_reserved(std::string_view word) {
  return is_listed(keywords, word) || is_listed(library, word) || is_mathematics(word) || word.ends_with("_t") ||
         std::ranges::any_of(macro_prefixes, [&](std::string_view prefix) { return word.starts_with(prefix); });
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string with_letters_moved(std::string word, char from, char to) {
  constexpr int letters = 26;
  for (char& c : word)
    if (c >= from && c < from + letters) c = static_cast<char>(c - from + to);
  return word;
}

}  // namespace

bool is_in_identifiers(char c) { return c == '_' || is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

std::string word_from(std::string_view name) {
  constexpr std::size_t longest = 200;
  std::string word;
  for (const char c : name.substr(0, longest)) {
    const char kept = is_in_identifiers(c) ? c : '_';
    if (kept != '_' || (!word.empty() && word.back() != '_')) word += kept;
  }
  if (word.ends_with('_')) word.pop_back();
  return word;
}

std::string function_name_from(std::string_view name) {
  const std::string word = word_from(name);
  if (word.empty()) return "model";
  return is_digit(word[0]) || is_reserved(word) ? "model_" + word : word;
}

std::string in_upper_case(std::string word) { return with_letters_moved(std::move(word), 'a', 'A'); }
std::string in_lower_case(std::string word) { return with_letters_moved(std::move(word), 'A', 'a'); }

std::string Names::unique(const std::string& word) { return taken_.insert(word).second ? word : numbered(word); }

std::string Names::numbered(const std::string& word) {
  for (std::size_t& number = last_numbers_[word];;)
    if (std::string name = word + "_" + std::to_string(++number); taken_.insert(name).second) return name;
}

}  // namespace tenon::c99
