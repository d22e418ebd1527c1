// What the generated kernels are built from.
template <int Count>
struct Pointers {
  void* at[Count];
};

// ---- Positions ----

inline long within(long position, long extent) {
  return position <= 0 || extent == 0 ? 0 : position < extent ? position : extent - 1;
}

// Only the first to report is heard.
inline void report(long* fault, long who, long position) {
  if (atomicCAS(reinterpret_cast<unsigned long long*>(fault), 0ULL, static_cast<unsigned long long>(who)) == 0)
    fault[1] = position;
}

inline long count_below(const long* ascending, long count, long key) {
  long low = 0;
  for (long high = count; low < high;) {
    const long middle = low + (high - low) / 2;
    if (ascending[middle] < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// A key that sorts as the value should: the zeros are equal, and NaN is last.
template <class T>
unsigned long ordered(T value) {
  using Bits = std::make_unsigned_t<std::conditional_t<sizeof(T) == 8, long, int>>;
  constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
  if constexpr (std::floating_point<T>) {
    const Bits bits = std::bit_cast<Bits>(value);
    return value != value ? ~Bits{0} : value == 0 ? sign : (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return static_cast<Bits>(value) ^ sign;
  }
}

// ---- Ways to combine elements of T, in a State ----

template <class T>
T extreme(bool greatest) {
  if constexpr (std::floating_point<T>) {
    return static_cast<T>(std::bit_cast<float>(greatest ? 0x7F800000U : 0xFF800000U));
  } else {
    return greatest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
  }
}

#define COMBINER(Name, first, function)                                                   \
  template <class T, class Wide>                                                          \
  struct Name {                                                                           \
    using State = Wide;                                                                   \
    static State start() { return first; }                                                \
    static State of(T x, long) { return x; }                                              \
    static State join(State a, State b) { return tenon::scalar::apply_##function(a, b); } \
    static T finish(State state) { return static_cast<T>(state); }                        \
  };
COMBINER(Sum, 0, add)
COMBINER(Product, 1, multiply)
COMBINER(Max, extreme<State>(false), maximum)
COMBINER(Min, extreme<State>(true), minimum)
COMBINER(LogAddExp, extreme<State>(false), logaddexp)

// The first NaN, or else the first of the greatest or the least.
template <class T, bool Greatest>
struct Search {
  struct State {
    T value;
    long position;
  };
  static State start() { return {T{}, -1}; }
  static State of(T x, long position) { return {x, position}; }
  static bool beats(T a, T b) { return b == b && (a != a || (Greatest ? a > b : a < b)); }
  static State join(State a, State b) {
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position) ? a : b;
  }
  static long finish(State state) { return state.position; }
};

// ---- Threads that share a row ----

template <class State>
State from_lane_across(State state, int mask) {
  unsigned words[(sizeof(State) + 3) / 4] = {};
  memcpy(words, &state, sizeof state);
  for (unsigned& word : words) word = __shfl_xor_sync(0xFFFFFFFFU, word, mask);
  memcpy(&state, words, sizeof state);
  return state;
}

template <int Lanes, int PerBlock, bool Strided>
struct TeamOf {
  static constexpr int lanes = Lanes;
  static unsigned lane() { return Strided ? threadIdx.x / PerBlock : threadIdx.x % Lanes; }
  static unsigned slot() { return Strided ? threadIdx.x % PerBlock : threadIdx.x / Lanes; }

  // One array serves every join of a kernel, which together could need more than a block may have.
  static constexpr int in_warp = Strided ? 1 : Lanes < 32 ? Lanes : 32, parts = Lanes / in_warp, most_words = 2;
  static long* meeting_place(unsigned part) {
    __shared__ long words[parts][PerBlock][most_words];
    return words[part][slot()];
  }
  template <class State>
  static State left_by(unsigned part) {
    State state;
    memcpy(&state, meeting_place(part), sizeof state);
    return state;
  }

  // Gives each lane what all have between them. Every thread of the block must call it.
  template <class Way>
  static typename Way::State join(typename Way::State state) {
    using State = typename Way::State;
    static_assert(sizeof(State) <= most_words * sizeof(long));
    for (int mask = in_warp / 2; mask > 0; mask /= 2) state = Way::join(state, from_lane_across(state, mask));
    if constexpr (parts > 1) {
      if (lane() % in_warp == 0) memcpy(meeting_place(lane() / in_warp), &state, sizeof state);
      __syncthreads();  // Written.
      state = left_by<State>(0);
      for (int part = 1; part < parts; ++part) state = Way::join(state, left_by<State>(part));
      __syncthreads();  // Read.
    }
    return state;
  }
};

// ---- Grouped products. `order` lists the rows group by group, and `starts` says where each group begins. ----

// One column of a group's matrix, times all its rows. The column is read once for every eight of them.
template <class Team, long Each, long Depth, long Columns, long Down, long Across, class T>
void group_product(const T* x, const T* w, T* y, const long* starts, const long* order, long wanted) {
  constexpr int together = 8;
  const long column = wanted < Columns ? wanted : Columns - 1, end = starts[1] * Each;
  for (long first = starts[0] * Each; first < end; first += together) {
    long rows[together];
    T totals[together];
    UNROLL for (int r = 0; r < together; ++r) {
      const long item = first + r < end ? first + r : end - 1;
      rows[r] = order[item / Each] * Each + item % Each;
      totals[r] = 0;
    }
    for (long k = Team::lane(); k < Depth; k += Team::lanes) {
      const T weight = w[k * Down + column * Across];
      UNROLL for (int r = 0; r < together; ++r) if (first + r < end) totals[r] =
          std::fma(x[rows[r] * Depth + k], weight, totals[r]);
    }
    UNROLL for (int r = 0; r < together; ++r) {
      if (first + r >= end) continue;
      const T total = Team::template join<Sum<T, T>>(totals[r]);
      if (Team::lane() == 0 && column == wanted) y[rows[r] * Columns + column] = total;
    }
  }
}

// One element of the sum of a group's outer products.
template <long Each, long Depth, long Columns, class T, class Item>
T group_total(const T* left, const T* right, const long* starts, const long* order, Item element) {
  const Item group = element / (Depth * Columns), k = element / Columns % Depth, column = element % Columns;
  T total = 0;
  for (long item = starts[group]; item < starts[group + 1]; ++item)
    for (long row = order[item] * Each; row < (order[item] + 1) * Each; ++row)
      total = std::fma(left[row * Depth + k], right[row * Columns + column], total);
  return total;
}
