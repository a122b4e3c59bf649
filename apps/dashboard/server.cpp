#include "apps/dashboard/server.hpp"

#include <httplib.h>
#include <malloc.h>
#include <openssl/crypto.h>
#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include <atomic>
#include <set>
#include <thread>

#include "actors/base/hash.hpp"
#include "actors/base/machine.hpp"
#include "actors/base/text.hpp"
#include "actors/net/address.hpp"
#include "actors/net/descriptors.hpp"
#include "apps/dashboard/api.hpp"
#include "apps/dashboard/assets.hpp"
#include "apps/dashboard/audience.hpp"
#include "apps/dashboard/report.hpp"
#include "troupe/time.hpp"

namespace troupe {
namespace {

using httplib::Request;
using httplib::Response;

constexpr std::uint16_t default_http_port = 7471;
/// Each open connection holds one, and a browser opens six.
constexpr std::size_t server_threads = 32;
constexpr std::size_t shortest_token = 32;
constexpr int background_priority = 10;
constexpr Duration slow_answer = 20ms;

Result<Address> http_address(const std::string& text) {
  const bool port_alone =
      text.find_first_not_of("0123456789", text.starts_with(':') ? 1 : 0) == std::string::npos;
  return Address::parse(port_alone ? "127.0.0.1:" + text.substr(text.find(':') + 1) : text,
                        default_http_port);
}

Result<std::string> token_in(const Path& folder) {
  const Path file = folder / "dashboard.token";
  const auto kept = read_file(file, 4096);
  if (kept && trim(*kept).size() < shortest_token) {
    return bad_input("{} is too short to be a token; delete it to get a new one", file.string());
  }
  std::string token = kept ? std::string(trim(*kept)) : to_hex(random_bytes(shortest_token / 2));
  if (!kept && !path_exists(file)) {
    std::ignore = replace_file(file, {token, "\n"}, 0600);
  }
  return token;
}

/// The library would compress a plain body with Brotli's slowest setting.
void reply(Response& response, int status, std::string body, const std::string& type) {
  response.status = status;
  const std::size_t size = body.size();
  response.set_content_provider(
      size, type + "; charset=utf-8",
      [text = std::move(body)](std::size_t offset, std::size_t length, httplib::DataSink& sink) {
        return offset < text.size() &&
               sink.write(text.data() + offset, std::min(length, text.size() - offset));
      });
}

void refuse(Response& response, int status, const std::string& why) {
  reply(response, status, json_text({{"error", why}}), "application/json");
}

int http_status(Fault fault) {
  switch (fault) {
    case Fault::bad_input:
      return 400;
    case Fault::rejected:
      return 404;
    case Fault::unreachable:
      return 503;
    default:
      return 500;
  }
}

/// What those who have the token can ask for.
struct Routes {
  [[nodiscard]] Result<std::string> answer(const Request& request, bool reads) const {
    audience->begin_answer();
    Result<std::string> body = without_throwing([&] { return choose(request, reads); });
    audience->end_answer();
    return body;
  }

  [[nodiscard]] Result<std::string> choose(const Request& request, bool reads) const {
    constexpr std::string_view prefix = "/api/";
    if (reads && request.path == "/metrics") {
      return api->metrics();
    }
    if (!request.path.starts_with(prefix)) {
      return fail(Fault::rejected, "there is no {}", quote(request.path));
    }
    const std::string path = request.path.substr(prefix.size());
    if (path == "end") {
      return json_text(about_the_end(request.get_param_value("page"), reads));
    }
    if (path == "report" && reads) {
      std::vector<std::string> keys;
      for (std::size_t i = 0; i < request.get_param_value_count("run"); ++i) {
        keys.push_back(request.get_param_value("run", i));
      }
      return json_text({{"page", TRY(report_page(*api, keys))}});
    }
    return reads ? api->get(path, request.params) : api->post(path);
  }

  /// A page waits with GET, and leaves with POST.
  [[nodiscard]] Json about_the_end(const std::string& page, bool waits) const {
    if (afterwards.empty()) {
      return {{"ends", false}};
    }
    waits ? void() : audience->leave(page);
    return {{"ends", true}, {"ended", waits && audience->await_end(page)}, {"command", afterwards}};
  }

  std::shared_ptr<const Api> api;
  std::shared_ptr<Audience> audience;
  std::string afterwards;
};

class AccessGuard {
public:
  AccessGuard(Routes routes, std::string token, std::set<std::string> hosts)
      : routes_(std::move(routes)), token_(std::move(token)), hosts_(std::move(hosts)) {}

  void answer(const Request& request, Response& response) const {
    const std::string host = request.get_header_value("Host");
    const std::string origin = request.get_header_value("Origin");
    const bool reads = request.method == "GET" || request.method == "HEAD";
    const auto asset = dashboard_assets().find(
        request.path == "/" ? "index.html"
                            : std::string_view(request.path).substr(request.path.empty() ? 0 : 1));
    // A hostile page can point a name of its own at this machine, but not an address.
    if (const auto named = Address::parse(lower_case(host));
        !named || (!named->is_numeric() && !hosts_.contains(named->host))) {
      refuse(response, 403,
             fmt::format("{} is not one of this server's names; see --http-host", quote(host)));
    } else if (!origin.empty() && origin != "http://" + host && origin != "https://" + host) {
      refuse(response, 403, "requests from other sites are refused");
    } else if (!reads && request.method != "POST") {
      refuse(response, 405, "only GET and POST are served");
    } else if (reads && request.path == "/healthz") {
      reply(response, 200, "ok\n", "text/plain");
    } else if (reads && asset != dashboard_assets().end()) {
      const std::string kind(asset->first.substr(asset->first.rfind('.') + 1));
      reply(response, 200, std::string(asset->second),
            "text/" + (kind == "js" ? "javascript" : kind));
    } else if (!has_token(request)) {
      response.set_header("WWW-Authenticate", "Bearer");
      refuse(response, 401,
             "this needs the token of dashboard.token, as `Authorization: Bearer TOKEN`");
    } else if (auto body = routes_.answer(request, reads)) {
      reply(response, 200, std::move(*body),
            request.path == "/metrics" ? "text/plain; version=0.0.4" : "application/json");
    } else {
      refuse(response, http_status(body.error().fault), body.error().message);
    }
  }

private:
  [[nodiscard]] bool has_token(const Request& request) const {
    constexpr std::string_view scheme = "bearer ";
    const std::string header = request.get_header_value("Authorization");
    const std::string given = lower_case(header).starts_with(scheme)
                                  ? header.substr(scheme.size())
                                  : request.get_param_value("token");
    return given.size() == token_.size() &&
           ::CRYPTO_memcmp(given.data(), token_.data(), given.size()) == 0;
  }
  Routes routes_;
  std::string token_;
  std::set<std::string> hosts_;
};

/// The library calls `enqueue` with each connection before it accepts the next. So waiting here
/// leaves further ones in the kernel's queue, where they hold none of this process's descriptors.
class ConnectionPool final : public httplib::ThreadPool {
public:
  ConnectionPool() : ThreadPool(server_threads) {}

  void enqueue(std::function<void()> serve) override {
    ++open_;
    ThreadPool::enqueue([this, serve = std::move(serve)] {
      serve();
      --open_;
    });
    while (open_ >= (descriptors_now() == Descriptors::plenty ? 4 * server_threads : 1)) {
      std::this_thread::sleep_for(10ms);
    }
  }

private:
  std::atomic<std::size_t> open_ = 0;
};

void configure(httplib::Server& server, AccessGuard guard) {
  // The library's default would let a second server take the same port.
  server.set_socket_options([](int socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server.new_task_queue = [] { return new ConnectionPool(); };
  server.set_tcp_nodelay(true).set_keep_alive_timeout(1).set_keep_alive_max_count(100);
  server.set_default_headers({{"Content-Security-Policy",
                               "default-src 'self'; img-src data:; base-uri 'none'; form-action "
                               "'none'; frame-ancestors 'none'"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Referrer-Policy", "same-origin"},
                              {"Cache-Control", "no-store"}});
  // Before any body is read, since no route takes one.
  server.set_pre_routing_handler(
      [guard = std::move(guard)](const Request& request, Response& response) {
        if (request.ranges.empty()) {
          const Instant began = Clock::now();
          guard.answer(request, response);  // Each of the server's threads would otherwise keep the
                                            // memory of its largest answer,
          // which is tens of MiB for a large search.
          if (Clock::now() - began > slow_answer && request.path != "/api/end") {
            std::ignore = ::malloc_trim(0);
          }
        } else {
          response.status = 416;
        }
        return httplib::Server::HandlerResponse::Handled;
      });
}

}  // namespace

Result<Dashboard> serve_dashboard(std::shared_ptr<const Api> api, const HttpOptions& options,
                                  const Path& folder, const std::string& afterwards) {
  Address address = TRY(http_address(options.address));
  const std::string token = TRY(token_in(folder));
  std::set<std::string> hosts{"localhost", lower_case(host_name()), lower_case(address.host)};
  for (const std::string& name : options.hosts) {
    hosts.insert(lower_case(name));
  }
  const auto server = std::make_shared<httplib::Server>();
  const auto audience = std::make_shared<Audience>();
  configure(*server, AccessGuard({std::move(api), audience, afterwards}, token, std::move(hosts)));
  const int port = address.port == 0
                       ? server->bind_to_any_port(address.host)
                       : (server->bind_to_port(address.host, address.port) ? address.port : -1);
  if (port < 0) {
    return bad_input(
        "--http: cannot listen on {}; it is taken, or is not this machine's. Port 0 picks a free "
        "one",
        address.text());
  }
  std::thread([server] {
    // On Linux this is the thread's alone, and that of the threads that it starts.
    ::setpriority(PRIO_PROCESS, 0, std::max(background_priority, ::getpriority(PRIO_PROCESS, 0)));
    server->listen_after_bind();
  }).detach();
  address = {address.is_wildcard() ? host_name() : address.host, static_cast<std::uint16_t>(port)};
  return Dashboard{fmt::format("http://{}/?token={}", address.text(), token),
                   [audience] { audience->linger(); }};
}

}  // namespace troupe
