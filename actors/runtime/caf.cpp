#include "actors/runtime/caf.hpp"

namespace troupe {
namespace {

constexpr auto error_category = caf::atom("troupe");

}  // namespace

caf::error save_message(caf::serializer& sink, const google::protobuf::Message& message) {
  std::size_t size = message.ByteSizeLong();
  if (auto error = sink.begin_sequence(size)) {
    return error;
  }
  auto* binary = dynamic_cast<caf::binary_serializer*>(&sink);
  if (binary == nullptr) {
    return caf::sec::invalid_argument;
  }
  // Straight into the link's buffer, which ends where the serializer stands.
  binary->skip(size);
  std::vector<char>& buffer = binary->buf();
  message.SerializeWithCachedSizesToArray(
      reinterpret_cast<std::uint8_t*>(buffer.data() + buffer.size() - size));
  return sink.end_sequence();
}

caf::error load_message(caf::deserializer& source, google::protobuf::Message& message) {
  std::size_t size = 0;
  if (auto error = source.begin_sequence(size)) {
    return error;
  }
  auto* binary = dynamic_cast<caf::binary_deserializer*>(&source);
  if (binary == nullptr || size > binary->remaining() ||
      !message.ParseFromArray(binary->remainder().data(), static_cast<int>(size))) {
    return caf::sec::end_of_stream;
  }
  binary->skip(size);
  return source.end_sequence();
}

caf::error to_caf(const Error& error) {
  return {static_cast<std::uint8_t>(error.fault), error_category,
          caf::make_message(error.message, error.detail)};
}

Error from_caf(const caf::error& error) {
  if (error && error.category() == error_category &&
      error.context().match_elements<std::string, std::string>()) {
    return {static_cast<Fault>(error.code()), error.context().get_as<std::string>(0),
            error.context().get_as<std::string>(1)};
  }
  if (error == caf::sec::request_timeout) {
    return {Fault::unreachable, "no answer in time"};
  }
  if (!error || error == caf::sec::request_receiver_down || error.category() == caf::atom("exit")) {
    return {Fault::unreachable, "the link is down"};
  }
  return {Fault::failed, caf::to_string(error)};
}

}  // namespace troupe
