#pragma once

// Every actor's interface. Roles know each other through this header alone.
//
// A message is one Protobuf message from messages/wire.proto, sometimes with a handle beside it.
// A request has a deadline, and whatever crosses a link is harmless to repeat.

#include "actors/runtime/caf.hpp"
#include "messages/wire.pb.h"

namespace troupe {

template <class... Message>
using On = caf::reacts_to<Message...>;

template <class Reply, class... Request>
using Answers = typename caf::replies_to<Request...>::template with<Reply>;

/// Hands out data too large for one message, a chunk at a time.
using BlobSource = caf::typed_actor<Answers<pb::Chunk, pb::Fetch>>;

// ---- On the nodes

/// Starts actors by name on its own node. The handle beside the request owns the new actor.
using Spawner = caf::typed_actor<Answers<caf::actor, pb::Spawn, caf::actor>>;

/// Serves the plugins that its processes need.
using ProcessOwner = BlobSource::extend<On<pb::ProcessExited>>;

/// Starts worker processes on its own machine, and stops them when their owner goes.
using Agent = caf::typed_actor<Answers<pb::Done, pb::StartProcess, ProcessOwner>,
                               Answers<pb::Done, pb::StopProcess, ProcessOwner>>;

/// Runs jobs' processes on its own machine. It outlives its links, and keeps each assignment's
/// result until it is told to forget it.
using NodeAgent = caf::typed_actor<On<pb::Orders>>;

// ---- Sharing the nodes

/// The agent beside a grant is that of its first node.
using AllocationHolder = caf::typed_actor<On<pb::AllocationGranted, Agent>,
                                          On<pb::AllocationUnplaceable>, On<pb::AllocationRevoked>>;

/// Who is in the cluster, and what they have room for.
using NodeRegistry =
    caf::typed_actor<Answers<pb::Done, pb::Leave, Agent>, Answers<pb::NodeList, pb::ListNodes>,
                     Answers<pb::NodeList, pb::Drain>>;

/// Leases the nodes' resources, and takes leases back. The holder beside a join has the leases that
/// the node brings along.
using Scheduler = NodeRegistry::extend<
    On<pb::Join, Agent, AllocationHolder>, On<pb::AllocationRequest, AllocationHolder>,
    On<pb::AllocationRelease, AllocationHolder>, Answers<pb::PendingReason, pb::ExplainAllocation>>;

// ---- Jobs

/// What nodes need of whoever runs the jobs.
using JobDesk = caf::typed_actor<Answers<pb::Welcome, pb::Join, Agent, NodeAgent>,
                                 Answers<pb::Done, pb::Renew>, On<pb::AssignmentNews>>;

/// Sees every job and sweep through. A shutdown is answered once what it knows is stored.
using JobManager = JobDesk::extend<On<pb::StartJob>, On<pb::StopRun>,
                                   Answers<pb::Done, pb::Shutdown>>::extend_with<AllocationHolder>;

/// Chooses the trials of one search. The job manager asks it, one question at a time.
using Tuner = caf::typed_actor<Answers<pb::TunerAdvice, pb::TunerQuestion>>;

/// The runs' logs and outputs, and the chunks of their snapshots.
using ArtifactStore =
    caf::typed_actor<Answers<pb::Done, pb::WriteFiles>, Answers<pb::FileList, pb::ListFiles>,
                     Answers<pb::Chunk, pb::ReadFile>, Answers<pb::Digests, pb::PutChunks>,
                     Answers<pb::Chunks, pb::Digests>, Answers<pb::Done, pb::KeepChunks>>;

// ---- Pools

/// What a pool needs of the actors that it keeps alive.
using PoolMember = caf::typed_actor<Answers<pb::Prepared, pb::Prepare>>;

/// Learns which workers it may use, and nothing of where they live.
using PoolUser =
    caf::typed_actor<On<pb::WorkerUp, caf::actor>, On<pb::WorkerDown>, On<pb::PoolFailed>>;

using ManagerOwner = caf::typed_actor<On<pb::NodeExited>>;

/// What a pool of workers asks of its run's pool manager: how many workers to run by default, and
/// where each goes. The owner beside the latest DescribePool hears when a slot's node has ended.
using Manager = caf::typed_actor<Answers<pb::PoolShape, pb::DescribePool, ManagerOwner>,
                                 Answers<pb::Placed, pb::PlaceWorker>>;

/// Keeps one run supplied with workers.
using Pool =
    caf::typed_actor<Answers<pb::Done, pb::ProcessReady, Spawner>,
                     Answers<pb::Done, pb::StopPool>>::extend_with<ProcessOwner, AllocationHolder,
                                                                   ManagerOwner>;

/// Owns one run's pool manager. If the run has a node group, it keeps as many machines as the run's
/// queue calls for, until ReleaseMachines. Without that message, machines that can outlive it are
/// left for the next coordinator to find.
using Autoscaler = Manager::extend<Answers<pb::Done, pb::ReleaseMachines>>;

/// What a run is for: a trainer, or the actor that runs a user's driver.
using Owner = PoolUser::extend<On<pb::StopRun>>;

// ---- Users' actors

using CallOwner = caf::typed_actor<On<pb::CallResults>>;

/// Runs users' actors, which it constructs when the first calls for them come.
using ActorHost = PoolMember::extend<On<pb::Calls, CallOwner>>;

// ---- Training

/// Takes the results of its batches, and serves snapshots of the parameters.
using BatchOwner = BlobSource::extend<On<pb::BatchResult>>;

/// Evaluates batches. Results go back as messages of their own, since no deadline fits them all.
using Worker = ActorHost::extend<On<pb::Batch, BatchOwner>>;

using Trainer = Owner::extend_with<BatchOwner>;

// ---- Runs

using Watcher = caf::typed_actor<On<pb::Progress>, On<pb::Notice>, On<pb::RunEnded>>;

/// Hands out the trials of a sweep or a search, a page at a time.
using TrialSource = caf::typed_actor<Answers<pb::TrialPage, pb::ListTrials>>;

/// Answers once the change is on disk. Its blobs are runs' final parameters, by run id.
using Store =
    BlobSource::extend<Answers<pb::OpenedRun, pb::OpenRun>, Answers<pb::Saved, pb::SaveProgress>,
                       Answers<pb::Done, pb::CloseRun>, Answers<pb::Done, pb::SaveTrials>,
                       Answers<pb::Done, pb::SaveSummary>, Answers<pb::Done, pb::Drain>,
                       Answers<pb::Recalled, pb::Recall>, Answers<pb::RunList, pb::ListRuns>,
                       Answers<pb::KeepChunks, pb::RemoveRun>>::extend_with<TrialSource>;

/// What an Owner reports to, and saves through.
using RunHost = Watcher::extend<Answers<pb::Checkpoint, pb::TakeCheckpoint>,
                                Answers<pb::Saved, pb::SaveProgress>>;

/// Sees one run through.
using Supervisor =
    caf::typed_actor<On<pb::StopRun>, Answers<pb::Done, pb::ProcessReady, Spawner>>::extend_with<
        RunHost, ProcessOwner>;

/// Watches the run that it submits, and serves that run's initial parameters and plugins.
using Client = Watcher::extend_with<BlobSource>;

/// The one actor that other nodes can reach by dialling.
using Coordinator =
    caf::typed_actor<Answers<pb::Admission, pb::Submit, Client>, Answers<pb::RunEnded, pb::StopRun>,
                     Answers<pb::Done, pb::ProcessReady, Spawner>, On<pb::Listening>,
                     Answers<pb::Done, pb::Open>, Answers<pb::RunList, pb::ListRuns>,
                     Answers<pb::Done, pb::RemoveRun>, Answers<pb::Done, pb::Shutdown>>::
        extend_with<NodeRegistry, JobDesk, ArtifactStore, Watcher, BlobSource, TrialSource>;

}  // namespace troupe
