#pragma once

#include <cstdint>
#include <map>

#include "actors/interfaces.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {

/// Frees the chunks and partial files that no run needs. A submission sends its chunks before it
/// names them, so this follows each upload, and spares whatever has been used since one began.
class Housekeeping {
public:
  Housekeeping(Actor<Coordinator>& self, const Store& store, const ArtifactStore& artifacts)
      : self_(self), store_(store), artifacts_(artifacts) {}

  /// Tidies now, and from then on at intervals.
  void start();
  void tidy(const Answer<pb::Done>& then);

  /// Stores the chunks, and makes room for them if need be. If they still do not fit, those that
  /// the upload has sent go again.
  void put(const pb::PutChunks& request, const Answer<pb::Digests>& then);
  /// Spares the upload's chunks until the returned function is called, which passes the answer to
  /// its submission on. Fails if they were taken for abandoned.
  Result<Answer<pb::Admission>> spare_until_answered(std::uint64_t upload,
                                                     Answer<pb::Admission> then);

private:
  struct Upload {
    /// In seconds since 1970, to compare with the times of files.
    double began = 0;
    Instant heard;
    int open_requests = 0;
    /// It was silent for so long that its chunks were no longer spared.
    bool abandoned = false;
  };

  Result<> hold(std::uint64_t upload);
  void release(std::uint64_t upload, bool over);
  void tidy(bool short_of_room, const Answer<pb::Done>& then);
  void put_again(const pb::PutChunks& request, const Answer<pb::Digests>& then);

  Actor<Coordinator>& self_;
  const Store& store_;
  const ArtifactStore& artifacts_;
  std::map<std::uint64_t, Upload> uploads_;
};

}  // namespace troupe
