#include "actors/tasks/mappings.hpp"

#include <google/protobuf/util/json_util.h>

#include <google/protobuf/stubs/strutil.h>
#include <bit>
#include <nlohmann/json.hpp>

#include "actors/base/text.hpp"

namespace troupe {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// Writes the opcodes that Python's `pickletools` documents.
class Pickler {
public:
  explicit Pickler(const std::function<RefId(const std::string&)>& refer) : refer_(refer) {}

  std::string pickle = "\x80\x05";
  std::vector<RefId> references;

  void add(const Message& message) {
    const auto& reflection = *message.GetReflection();
    pickle += "}(";
    for (int index = 0; index < message.GetDescriptor()->field_count(); ++index) {
      const FieldDescriptor* field = message.GetDescriptor()->field(index);
      add_text('X', field->name());
      if (!field->is_repeated()) {
        const bool absent = field->has_presence() && !field->has_default_value() &&
                            !reflection.HasField(message, field);
        absent ? void(pickle += 'N') : add(message, field, -1);
        continue;
      }
      pickle += field->is_map() ? "}(" : "](";
      for (int place = 0; place < reflection.FieldSize(message, field); ++place) {
        if (field->is_map()) {
          const Message& entry = reflection.GetRepeatedMessage(message, field, place);
          add(entry, field->message_type()->map_key(), -1);
          add(entry, field->message_type()->map_value(), -1);
        } else {
          add(message, field, place);
        }
      }
      pickle += field->is_map() ? 'u' : 'e';
    }
    pickle += 'u';
  }

private:
  /// `place` is -1 unless the field is repeated.
  void add(const Message& message, const FieldDescriptor* field, int place) {
    const auto& reflection = *message.GetReflection();
#define TROUPE_FIELD(Type)                          \
  (place < 0 ? reflection.Get##Type(message, field) \
             : reflection.GetRepeated##Type(message, field, place))
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return add_integer(std::int64_t{TROUPE_FIELD(Int32)});
      case FieldDescriptor::CPPTYPE_INT64:
        return add_integer(TROUPE_FIELD(Int64));
      case FieldDescriptor::CPPTYPE_UINT32:
        return add_integer(std::uint64_t{TROUPE_FIELD(UInt32)});
      case FieldDescriptor::CPPTYPE_UINT64:
        return add_integer(TROUPE_FIELD(UInt64));
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return add_float(TROUPE_FIELD(Double));
      case FieldDescriptor::CPPTYPE_FLOAT:
        return add_float(TROUPE_FIELD(Float));
      case FieldDescriptor::CPPTYPE_BOOL:
        return pickle.push_back(TROUPE_FIELD(Bool) ? '\x88' : '\x89');
      case FieldDescriptor::CPPTYPE_ENUM:
        return add_text('X', TROUPE_FIELD(Enum)->name());
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return add(TROUPE_FIELD(Message));
      case FieldDescriptor::CPPTYPE_STRING:
        return add_string(field->type() == FieldDescriptor::TYPE_BYTES ? 'B' : 'X',
                          TROUPE_FIELD(String));
    }
#undef TROUPE_FIELD
  }

  template <class Integer>
  void add_integer(Integer value) {
    pickle.append("\x8a\x09")
        .append(bytes_of(value))
        .push_back(std::cmp_less(value, 0) ? '\xff' : '\0');
  }

  void add_float(double value) {
    pickle.append("G").append(bytes_of(__builtin_bswap64(std::bit_cast<std::uint64_t>(value))));
  }

  void add_text(char opcode, const std::string& text) {
    pickle.append(1, opcode).append(bytes_of(static_cast<std::uint32_t>(text.size()))).append(text);
  }

  void add_string(char opcode, const std::string& text) {
    const RefId reference = refer_(text);
    if (reference == 0) {
      return add_text(opcode, text);
    }
    references.push_back(reference);
    pickle += "ctroupe._references\nrestore\n";
    add_integer(reference);
    pickle += "\x85R";
  }

  const std::function<RefId(const std::string&)>& refer_;
};

/// Python does not know which fields are `bytes`, and so sends an object's id as text to those too.
void encode_object_ids(nlohmann::json& fields, const google::protobuf::Descriptor& type) {
  const auto encode = [](nlohmann::json& value, const FieldDescriptor& field) {
    if (field.message_type() != nullptr) {
      encode_object_ids(value, *field.message_type());
    } else if (field.type() == FieldDescriptor::TYPE_BYTES && value.is_string() &&
               contains(value.get_ref<std::string&>(), ':')) {
      google::protobuf::Base64Escape(std::string(value), &value.get_ref<std::string&>());
    }
  };
  for (const auto& [name, value] : fields.items()) {
    if (const FieldDescriptor* field = type.FindFieldByName(name);
        field != nullptr && field->is_repeated()) {
      for (nlohmann::json& one : value) {
        encode(one, field->is_map() ? *field->message_type()->map_value() : *field);
      }
    } else if (field != nullptr) {
      encode(value, *field);
    }
  }
}

}  // namespace

Result<std::unique_ptr<Message>> message_from_json(const std::string& type, std::string_view json) {
  const auto* descriptor =
      google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName(type);
  if (descriptor == nullptr) {
    return fail("no plugin has the message {}", type);
  }
  std::unique_ptr<Message> message(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(descriptor)->New());
  std::string text(json);
  if (contains(text, "troupe-object:")) {
    auto fields = nlohmann::json::parse(text);
    encode_object_ids(fields, *descriptor);
    text = fields.dump();
  }
  if (const auto status = google::protobuf::util::JsonStringToMessage(text, message.get());
      !status.ok()) {
    return fail("the fields do not fit {}: {}", type, status.message().as_string());
  }
  return message;
}

std::string record_of(const Message& message,
                      const std::function<RefId(const std::string&)>& refer) {
  Pickler pickler(refer);
  pickler.add(message);
  pickler.pickle += '.';
  std::string record(bytes_of(RecordHeader{
      .references = static_cast<std::uint32_t>(pickler.references.size()), .parts = 1}));
  for (const RefId reference : pickler.references) {
    record += bytes_of(reference);
  }
  return record.append(bytes_of(std::uint64_t{pickler.pickle.size()})).append(pickler.pickle);
}

}  // namespace troupe
