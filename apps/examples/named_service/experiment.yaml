# With `troupe coordinator` and a `troupe worker` running on this machine:
#   cmake -B build && cmake --build build
#   troupe run experiment.yaml --coordinator localhost
#   build/submit_score resnet 0.76
#   troupe cancel leaderboard
name: start-leaderboard
plugins: [build/libnamed_service.so]
pool: {workers: 1}
actor: start_leaderboard
