#include "server/http/access.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>

#include "server/api_error.h"

namespace reprise {
namespace {

bool same_name(std::string_view a, std::string_view b) {
    return std::ranges::equal(a, b, [](uint8_t x, uint8_t y) { return std::tolower(x) == std::tolower(y); });
}

bool listed(const std::vector<std::string>& list, std::string_view name) {
    return std::ranges::any_of(list, [&](const std::string& item) { return item == "*" || same_name(item, name); });
}

std::string without_port(const std::string& host) {
    return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

// Takes the same time however much of the key is right.
bool same_secret(std::string_view given, std::string_view secret) {
    size_t difference = given.size() ^ secret.size();
    for (size_t i = 0; i < given.size(); ++i) difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
    return difference == 0;
}

// Whether a host name or address, with no port, can only mean this machine.
bool is_loopback(const std::string& host) {
    in_addr address{};
    if (inet_pton(AF_INET, host.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
    return host == "::1" || same_name(host, "localhost");
}

}  // namespace

void check_exposure(const Config& config) {
    if (!config.api_keys.empty() || config.no_api_key || is_loopback(config.host)) return;
    throw ConfigError("other machines can reach --host " + config.host +
                      ": set --api-key, or --no-api-key to let anyone in");
}

void check_origin_and_host(const Config& config, const std::string& origin, const std::string& host) {
    // With a key a strange name gains nothing, and beyond loopback the names are not ours to know.
    if (!host.empty() && config.api_keys.empty() && is_loopback(config.host)) {
        const std::string name = without_port(host);
        if (!is_loopback(name) && !listed(config.allowed_hosts, name) && !listed(config.allowed_hosts, host)) {
            throw ApiError(Status::kForbidden,
                           "The Host '" + name + "' is not allowed. If you trust it, add it to --allow-host.", {},
                           "host_not_allowed");
        }
    }
    const bool own_page = same_name(origin, "http://" + host) || same_name(origin, "https://" + host);
    if (!origin.empty() && !own_page && !listed(config.allowed_origins, origin)) {
        throw ApiError(Status::kForbidden,
                       "The Origin '" + origin + "' is not allowed. If you trust it, add it to --allow-origin.", {},
                       "origin_not_allowed");
    }
}

std::string find_api_key(const Config& config, std::string_view authorization, std::string_view api_key) {
    if (config.api_keys.empty()) return {};
    constexpr std::string_view kScheme = "Bearer ";
    const bool has_bearer = same_name(authorization.substr(0, kScheme.size()), kScheme);
    for (const std::string_view given : {has_bearer ? authorization.substr(kScheme.size()) : "", api_key}) {
        for (const std::string& key : config.api_keys) {
            if (same_secret(given, key)) return key;
        }
    }
    throw ApiError(Status::kUnauthorized, "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.",
                   {}, "invalid_api_key");
}

}  // namespace reprise
