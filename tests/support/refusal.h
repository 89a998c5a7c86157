#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "tilewright/error.h"

namespace tilewright::test {

/// Whether `action` throws an Error of that kind whose message holds each of `words`.
testing::AssertionResult refuses(const std::function<void()>& action, std::initializer_list<std::string_view> words,
                                 Error::Kind kind = Error::Kind::value);

/// The same for planning an Op.
template <class Op, class Config>
testing::AssertionResult refuses_plan(const Config& config, std::initializer_list<std::string_view> words,
                                      Error::Kind kind = Error::Kind::value) {
  return refuses([&] { const Op plan(config); }, words, kind);
}

/// A copy of `config` with one field changed.
template <class Config, class Field>
Config with(Config config, Field Config::*field, const std::type_identity_t<Field>& value) {
  config.*field = value;
  return config;
}

}  // namespace tilewright::test
