# shellcheck shell=bash
# What each job needs installed, and how to install what is missing. Sourced by the other tools.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
cache=${XDG_CACHE_HOME:-$HOME/.cache}/troupe

# shellcheck disable=SC2034  # Each tool uses some of these.
{
  build_packages=(
    ccache cmake g++ libcaf-dev libcli11-dev libeigen3-dev libexpected-dev libfmt-dev libhwy-dev
    libprotobuf-dev librandom123-dev libspdlog-dev libsqlitecpp-dev libssl-dev libxxhash-dev
    libboost-dev libre2-dev libyaml-dev ninja-build nlohmann-json3-dev protobuf-compiler
    libcpp-httplib-dev libjs-chart.js prometheus-cpp-dev zlib1g-dev libbrotli-dev
    # For tasks and actors in Python, `python` objectives, and the digits example.
    python3-cloudpickle python3-numpy python3-sklearn
  )
  test_packages=(
    clang-19 doctest-dev dpkg-dev file gdb git iproute2 librapidcheck-dev mount openssl procps
    python3-dask python3-pip python3-pytest python3-pytest-xdist python3-yaml
  )
  browser_packages=(chromium chromium-driver fonts-dejavu-core python3-selenium)
  heavy_packages=(
    busybox-static etcd-server mariadb-server-core munge openssh-client openssh-server python3-torch
    slurm-wlm slurmdbd prometheus "${browser_packages[@]}"
  )
  control_environment=(python=3.12 gymnasium=1.2 mujoco-python imageio packaging)
  lint_packages=(clang-19 clang-format-19 clang-tidy-19 shellcheck)
}

# Installs the Debian packages that are missing, saying which. Only then does it need sudo.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian; going on as if its equivalents of these were installed: $*" >&2
    return
  fi
  local installed package missing=() sudo=()
  installed=$(dpkg-query -W -f '${db:Status-Status}:${Package}\n' "$@" 2>/dev/null || true)
  for package; do
    [[ $'\n'$installed$'\n' == *$'\n'installed:$package$'\n'* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  echo "Installing ${missing[*]}" >&2
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    sudo=(sudo)
  fi
  # One unreachable source need not stop the install; apt-get says so if a package is unknown.
  "${sudo[@]}" apt-get update -qq >&2 || true
  # Tests start their own servers, so the packages' are held back unless the machine has a policy.
  # shellcheck disable=SC2016
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive sh -c '
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ]; then
      trap "rm $policy" EXIT
      trap "exit 1" INT TERM
      printf "#!/bin/sh\nexit 101\n" >$policy && chmod +x $policy
    fi
    apt-get install -y -qq --no-install-recommends "$@"' - "${missing[@]}" >&2 </dev/null
}

# need_environment NAME SPEC...: prints the folder of a conda-forge environment with these packages.
need_environment() {
  local prefix=$cache/$1
  shift
  if [[ $(cat "$prefix/troupe-specs" 2>/dev/null) != "$*" ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "micromamba is needed to install $* from conda-forge; see docs/development.md" >&2
      return 1
    fi
    echo "Installing $* into $prefix" >&2
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2
    echo "$*" >"$prefix/troupe-specs"
  fi
  echo "$prefix"
}

# build_targets TARGET... [-DOPTION...]: configures $build if need be, and builds. Prints to stderr,
# and nothing at all when everything is up to date.
build_targets() {
  local argument targets=() options=() configured=true
  for argument; do
    if [[ $argument == -D* ]]; then
      options+=("$argument")
      grep -qx "${argument:2}" <(sed 's/:[A-Z]*=/=/' "$build/CMakeCache.txt" 2>/dev/null) ||
        configured=false
    else
      targets+=("$argument")
    fi
  done
  mkdir -p "$build"
  (
    # Several commands may start at once, such as a coordinator and its workers.
    flock 9
    if [[ ! -f $build/build.ninja ]] || ! $configured; then
      cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING "${options[@]}"
    fi
    if [[ $(ninja -C "$build" -n "${targets[@]}") != *"no work to do"* ]]; then
      # A compiler needs about a gigabyte here, which Ninja's default of cores + 2 can exceed.
      ninja -C "$build" -j "$(build_jobs)" "${targets[@]}"
    fi
  ) 9>"$build/.lock" >&2
}

# The same with sanitizers, in a folder of its own, which $build names from then on.
build_sanitized() {
  need_packages "${build_packages[@]}" "${test_packages[@]}" libclang-rt-19-dev llvm-19
  build=$root/build-sanitized
  CXX=clang++-19 build_targets "$@" -DTROUPE_TESTS=ON -DTROUPE_SANITIZE=ON
}

build_jobs() {
  local gigabytes cores
  gigabytes=$(awk '/^MemAvailable/ { print int($2 / 1048576) }' /proc/meminfo)
  cores=$(nproc)
  echo $((gigabytes < 1 ? 1 : gigabytes < cores ? gigabytes : cores))
}
