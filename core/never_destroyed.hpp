// The type of every static object that would otherwise have a destructor. A program may call Tenon from the destructor
// of a global or from an atexit handler, and those can run after the library's own statics would have died.
#pragma once

#include <initializer_list>
#include <utility>

namespace tenon {

template <class T>
class NeverDestroyed {
 public:
  NeverDestroyed() : value_(new T()) {}
  explicit NeverDestroyed(T value) : value_(new T(std::move(value))) {}
  template <class List = T>
  NeverDestroyed(std::initializer_list<typename List::value_type> items) : value_(new T(items)) {}
  NeverDestroyed(const NeverDestroyed&) = delete;
  NeverDestroyed& operator=(const NeverDestroyed&) = delete;

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }
  operator T&() const { return *value_; }

 private:
  T* value_;
};

}  // namespace tenon
