#pragma once

// What the artifact store does for each request, in the store's folder. All of it blocks.

#include "actors/base/files.hpp"
#include "messages/wire.pb.h"

namespace troupe {

Result<pb::Done> serve(const Path& store, const pb::WriteFiles& request);
Result<pb::FileList> serve(const Path& store, const pb::ListFiles& request);
Result<pb::Chunk> serve(const Path& store, const pb::ReadFile& request);
Result<pb::Digests> serve(const Path& store, const pb::PutChunks& request);
Result<pb::Chunks> serve(const Path& store, const pb::Digests& request);
Result<pb::Done> serve(const Path& store, const pb::KeepChunks& request);
/// Looks into the folder of every run.
void free_partial_files(const Path& store, const pb::KeepChunks& request);

}  // namespace troupe
