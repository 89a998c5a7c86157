#include "support/refusal.h"

namespace tilewright::test {

testing::AssertionResult refuses(const std::function<void()>& action, std::initializer_list<std::string_view> words,
                                 Error::Kind kind) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    for (const std::string_view word : words) {
      if (message.find(word) != std::string_view::npos) continue;
      return testing::AssertionFailure() << '"' << message << "\" does not say \"" << word << '"';
    }
    if (error.kind() != kind) return testing::AssertionFailure() << '"' << message << "\" is of the other kind";
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace tilewright::test
