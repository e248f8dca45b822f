#pragma once

#include <type_traits>
#include <utility>

namespace pdiff {

template <class Signature>
class FunctionRef;

/// Borrows a callable, which must outlive it: name a lambda before storing a reference to it.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  FunctionRef() = default;

  template <class Callable>
    requires(!std::is_same_v<Callable, FunctionRef> && std::is_invocable_r_v<Result, const Callable&, Args...>)
  FunctionRef(const Callable& callable)
      : callable_(static_cast<const void*>(&callable)), call_([](const void* target, Args... args) -> Result {
          return (*static_cast<const Callable*>(target))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }
  explicit operator bool() const { return call_ != nullptr; }

 private:
  const void* callable_ = nullptr;
  Result (*call_)(const void*, Args...) = nullptr;
};

}  // namespace pdiff
