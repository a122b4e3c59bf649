#include "puppet.hpp"

#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

namespace puppet {
namespace {

using namespace troupe;  // NOLINT(google-build-using-namespace)

[[gnu::noinline]] void step_on_a_rake() { std::ignore = std::raise(SIGSEGV), std::abort(); }

class Puppet {
public:
  explicit Puppet(Context& context) : context_(context) {}

  Result<Said> handle(const Order& given) {
    if (given.verb() == "remember") {
      memory_.mutable_text()->append(given.text());
    } else if (given.verb() == "timer") {
      const Future<> timer =
          context_.after(from_seconds(given.number()), [=, this] { handle(given.next()).value(); });
      given.text() == "cancelled" ? timer.cancel() : void();
    } else if (given.verb() == "release") {
      promises_.at(0)(memory_);
    } else if (given.verb() == "break_promises") {
      promises_.clear();
    } else if (given.verb() == "farewell") {
      farewell_ = given.text();
    } else {
      return handle(question(given));
    }
    return Said();
  }

  Result<Said> handle(const Question& asked) const {
    const Order& given = asked.order();
    Said said;
    said.set_text(TROUPE_TRY(given.has_next() ? involve_another(given) : perform(given)));
    return said;
  }

  void handle(const Promise& /*request*/, const Responder<Said>& respond) {
    promises_.push_back(respond);
  }

  void on_stop() const {
    if (!farewell_.empty()) {
      context_.log(farewell_);
    }
  }

protected:
  Said memory_;

private:
  Result<std::string> involve_another(const Order& given) const {
    const Ref other =
        TROUPE_TRY(given.verb() == "spawn"
                       ? context_.spawn<Obeys>("puppet", NoParams(), {.name = given.text()})
                       : context_.find<Obeys>(given.text()));
    return TROUPE_TRY(other.request(given.next()).get()).text();
  }

  Result<std::string> perform(const Order& given) const {
    const std::string& text = given.text();
    const auto size = static_cast<std::size_t>(given.number());
    const std::map<std::string, std::function<Result<std::string>()>> verbs{
        {"echo", [&] { return text; }},
        {"recall",
         [&] { return memory_.text().size() < 1000 ? memory_.text() : digest(memory_.text()); }},
        {"pid", [] { return std::to_string(::getpid()); }},
        {"variable",
         [&] {
           return std::string(std::getenv(text.c_str()) != nullptr ? std::getenv(text.c_str())
                                                                   : "unset");
         }},
        {"sleep", [&] { return std::this_thread::sleep_for(from_seconds(given.number())), ""; }},
        {"await", [&] { return await(text); }},
        {"throw", [&]() -> std::string { throw std::runtime_error(text); }},
        {"crash", [] { return step_on_a_rake(), ""; }},
        {"exit", []() -> std::string { std::exit(0); }},
        {"stop", [&] { return context_.stop(), "stopping"; }},
        {"shell", [&] { return std::to_string(std::system(text.c_str())); }},
        {"report", [&] { return context_.report(text, given.number()), ""; }},
        {"fill", [&] { return std::string(size, 'f'); }},
        {"put", [&] { return context_.put(std::string(size, text.at(0))).map(&Object::id); }},
        {"get",
         [&] {
           return context_.get(text).map([](const View& view) { return digest(view.bytes()); });
         }},
    };
    return verbs.at(given.verb())();
  }

  std::string await(const std::string& file) const {
    std::ofstream(context_.folder() / (file + ".awaited")) << ::getpid() << '\n';
    while (!std::filesystem::exists(context_.folder() / file) && !context_.stopping()) {
      std::this_thread::sleep_for(5ms);
    }
    return context_.stopping() ? "stopping" : "";
  }

  Context& context_;
  std::vector<Responder<Said>> promises_;
  std::string farewell_;
};

struct SavingPuppet : Puppet {
  using Puppet::Puppet;

  Said save() const { return memory_; }
  void restore(const Said& saved) { memory_ = saved; }
};

struct Guardian : Puppet {
  using Puppet::Puppet;

  void on_failure(const ChildFailure& failure) { memory_.set_text(failure.cause.message); }
};

}  // namespace

Order order(std::string verb, std::string text, double number) {
  Order made;
  made.set_verb(std::move(verb));
  made.set_text(std::move(text));
  made.set_number(number);
  return made;
}

Order order(std::string verb, std::string text, const Order& next) {
  Order made = order(std::move(verb), std::move(text));
  *made.mutable_next() = next;
  return made;
}

Question question(const Order& asked) {
  Question made;
  *made.mutable_order() = asked;
  return made;
}

std::string digest(std::string_view bytes) {
  const bool even = !bytes.empty() && bytes.find_first_not_of(bytes[0]) == std::string::npos;
  return even ? fmt::format("{} of {}", bytes.size(), bytes[0]) : std::string(bytes.substr(0, 99));
}

}  // namespace puppet

TROUPE_PLUGIN(registry) {
  troupe::add_actor<puppet::Puppet, puppet::Obeys>(registry, "puppet");
  troupe::add_actor<puppet::SavingPuppet, puppet::Obeys>(registry, "saving");
  troupe::add_actor<puppet::Guardian, puppet::Obeys>(registry, "guardian");
  puppet::add_plays(registry);
}
