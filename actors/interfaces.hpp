#pragma once

// Every actor's interface. Roles know each other through this header alone.
//
// A message is one Protobuf message from messages/, sometimes with a handle beside it. A request
// has a deadline, and whatever crosses a link is harmless to repeat. Where two interfaces would
// have to name each other, one handle is a plain `caf::actor`, and its comment gives its type.

#include "actors/runtime/caf.hpp"
#include "messages/wire.pb.h"

namespace troupe {

template <class... Message>
using On = caf::reacts_to<Message...>;

template <class Reply, class... Request>
using Answers = typename caf::replies_to<Request...>::template with<Reply>;

// ---- Clients

/// Follows a run.
using Watcher = caf::typed_actor<
    // How far the run is. Only the latest matters.
    On<pb::Progress>,
    // Something that the user should read, or a place where the run has run.
    On<pb::Notice>,
    // The run's final record.
    On<pb::RunEnded>>;

/// Stands for a process on one link to the coordinator, and ends with that link. It follows the run
/// that it submits.
using Client = Watcher;

// ---- Storage

/// Hands out the trials of a sweep or a search.
using TrialSource = caf::typed_actor<
    // Returns one page of them.
    Answers<pb::TrialPage, pb::ListTrials>>;

/// Keeps a trainer's or a driver's progress.
using CheckpointStore = caf::typed_actor<
    // Returns the checkpoint to start from.
    Answers<pb::Checkpoint, pb::TakeCheckpoint>,
    // Stores a checkpoint, with the metrics and the output since the last one.
    Answers<pb::Saved, pb::SaveProgress>>;

/// The database of runs. It answers once a change is on disk.
using Store = caf::typed_actor<
    // Starts, resumes or extends a run, or refuses to.
    Answers<pb::OpenedRun, pb::OpenRun>,
    // Stores a run's final record.
    Answers<pb::Done, pb::CloseRun>,
    // Stores the changes to any number of runs' trials in one commit.
    Answers<pb::Done, pb::SaveTrials>,
    // Writes an embedded run's progress to a file, for commands that cannot ask its coordinator.
    Answers<pb::Done, pb::SaveSummary>,
    // Remembers that a node takes no more work, or that it does again.
    Answers<pb::Done, pb::Drain>,
    // Returns the runs and the drained nodes that the previous coordinator left.
    Answers<pb::Recalled, pb::Recall>,
    // Returns one run, or one page of runs.
    Answers<pb::RunList, pb::ListRuns>,
    // Remembers that a run is being stopped, so that the next coordinator finishes that.
    Answers<pb::Done, pb::StopRun>,
    // Returns what the runs still need of the artifact store.
    Answers<pb::KeepChunks, pb::Tidy>,
    // Deletes a run, with its folder.
    Answers<pb::Done, pb::RemoveRun>>::extend_with<CheckpointStore, TrialSource>;

/// The files in runs' folders, and the chunks of their snapshots of `files`.
using ArtifactStore = caf::typed_actor<
    // Writes pieces of files, or publishes a set of them.
    Answers<pb::Done, pb::WriteFiles>,
    // Returns one page of a folder's files.
    Answers<pb::FileList, pb::ListFiles>,
    // Returns one piece of a file.
    Answers<pb::Chunk, pb::ReadFile>,
    // Stores chunks, and says which of a snapshot's are still missing.
    Answers<pb::Digests, pb::PutChunks>,
    // Returns the chunks that have these hashes.
    Answers<pb::Chunks, pb::Digests>,
    // Deletes the chunks that no listed snapshot uses.
    Answers<pb::Done, pb::KeepChunks>>;

// ---- Nodes, and sharing them

/// Starts every process on its machine, each under a keeper. It outlives its links, and keeps each
/// assignment's result until it is told to forget it.
using NodeAgent = caf::typed_actor<
    // From the job manager: the assignments to start, to stop and to forget.
    On<pb::Orders>,
    // From its own process: joins the Coordinator beside this, over the Client's link.
    Answers<pb::Done, pb::Connect, caf::actor, Client>,
    // From its own process: fails while it has assignments, and its lease has not run out.
    Answers<pb::Done, pb::CheckIdle>,
    // From its own process: stops every assignment, and tells the coordinator if it can.
    Answers<pb::Done, pb::Leave>>;

/// Asks the scheduler for allocations.
using AllocationHolder = caf::typed_actor<
    // A request has been granted, on these nodes.
    On<pb::AllocationGranted>,
    // A request avoids every node that could hold it.
    On<pb::AllocationUnplaceable>,
    // An allocation is preempted, or its node is drained or gone.
    On<pb::AllocationRevoked>>;

/// Knows which nodes the cluster has.
using NodeRegistry = caf::typed_actor<
    // The node with this Client is about to stop, and gets no more work.
    Answers<pb::Done, pb::Leave, Client>,
    // Returns the nodes, with what is allocated on each.
    Answers<pb::NodeList, pb::ListNodes>,
    // Keeps new work off a node, or lets it on again.
    Answers<pb::NodeList, pb::Drain>>;

/// Decides who gets the nodes' CPUs, memory and devices.
using Scheduler = NodeRegistry::extend<
    // Adds a node for as long as its Client lives. The holder has what the node is running already.
    On<pb::Join, Client, AllocationHolder>,
    // Sets a node aside or takes it back, and says how much disk it has.
    On<pb::NodeHealth>,
    // Queues a request.
    On<pb::AllocationRequest, AllocationHolder>,
    // Ends an allocation, or withdraws the request for it.
    On<pb::AllocationRelease, AllocationHolder>,
    // Says what stands in a request's way, without making it.
    Answers<pb::PendingReason, pb::ExplainAllocation>>;

/// Hears from a run's pool manager.
using ManagerOwner = caf::typed_actor<
    // The node that the pool manager started for a slot has ended.
    On<pb::NodeExited>>;

/// What a pool of workers asks of its run's pool manager.
using Manager = caf::typed_actor<
    // Returns the default number of workers. The latest owner beside this hears of ended nodes.
    Answers<pb::PoolShape, pb::DescribePool, ManagerOwner>,
    // Says where a slot's worker goes, and starts a node for it if need be.
    Answers<pb::Placed, pb::PlaceWorker>>;

/// Owns one run's pool manager. If the run has a node group, it keeps as many machines as the run's
/// queue calls for.
using Autoscaler = Manager::extend<
    // Gives the machines back. Without this, those that can are left for the next coordinator.
    Answers<pb::Done, pb::ReleaseMachines>>;

// ---- Inside a service: a training, or a user's driver, with its workers

/// Starts actors in its own process.
using Spawner = caf::typed_actor<
    // Starts an actor of a named type, which ends when the owner beside this does.
    Answers<caf::actor, pb::Spawn, caf::actor>>;

/// What a pool needs of the actors that it keeps alive.
using PoolMember = caf::typed_actor<
    // Is answered once the actor has been set up.
    Answers<pb::Prepared, pb::Prepare>>;

/// Learns which workers it may use, and nothing of where they live.
using PoolUser = caf::typed_actor<
    // The PoolMember beside this is ready for work.
    On<pb::WorkerUp, caf::actor>,
    // A worker is gone, with whatever it was doing.
    On<pb::WorkerDown>,
    // No worker is left, and none will come.
    On<pb::PoolFailed>>;

/// What a service is for: a trainer, or the actor that runs a user's driver.
using Owner = PoolUser::extend<
    // Saves what it has, and ends the run.
    On<pb::StopRun>>;

/// Takes the letters for users' actors in its process, or passes them to the actor that does.
using Addressee = caf::typed_actor<
    // Part of another host's stream of letters. It may be meant for a third host.
    On<pb::Envelope>>;

/// Knows all of a run's users' actors.
using ActorLister = caf::typed_actor<
    // Returns one page of them.
    Answers<pb::ActorList, pb::ListActors>>;

/// Defined in actors/host/request.hpp. It never leaves its process.
struct HostRequest;

/// Runs users' actors, and makes the calls of users' code in its process. The host in a run's main
/// process also keeps the directory of actors and objects, and so hears of the run's workers.
using ActorHost = PoolMember::extend<
    // From a user's thread: a call, a letter to the directory, or a task to run later.
    On<HostRequest>>::extend_with<Addressee, ActorLister, PoolUser>;

/// Deals out evaluations.
using BatchOwner = caf::typed_actor<
    // Returns a copy of the model, or says which object holds it.
    Answers<pb::ModelState, pb::Fetch>,
    // The rewards of one batch. They are no reply, since no deadline would fit every batch.
    On<pb::BatchResult>>;

/// Evaluates an objective.
using Worker = PoolMember::extend<
    // Some of a generation's candidates to evaluate.
    On<pb::Batch, BatchOwner>>::extend_with<Addressee>;

using Trainer = Owner::extend_with<BatchOwner>;

/// What an Owner reports to, and saves through.
using RunHost = Watcher::extend_with<CheckpointStore>;

/// Stands for a service in its main process. Its worker processes link straight to it.
using Service = RunHost::extend<
    // From its own process: there is a new link to the ServiceManager beside this.
    On<pb::Connect, caf::actor>,
    // From the job manager: news of a worker, why workers wait, or the order to stop.
    On<pb::ServiceOrder>,
    // From a worker process, which has started and offers its spawner.
    Answers<pb::Done, pb::ProcessReady, Spawner>,
    // From its actor host: asks for a worker with resources of its own, or gives one back.
    On<pb::WorkerWish>>::extend_with<ManagerOwner, Addressee, ActorLister>;

// ---- Running runs

/// Starts and stops the processes of services.
using ServiceRunner = caf::typed_actor<
    // Accepts the Service beside this as its run's main process, or refuses it.
    Answers<pb::Done, pb::AttachService, Service>,
    // Starts or stops a worker, or ends the run with its result.
    On<pb::ServiceRequest>>;

/// All that a Service needs of the coordinator.
using ServiceManager = ServiceRunner::extend_with<RunHost, Manager>;

/// What node agents report to.
using NodeManager = caf::typed_actor<
    // Adds a node with its assignments, and returns its lease and its first orders.
    Answers<pb::Welcome, pb::Join, Client, NodeAgent>,
    // Extends a node's lease, or ends it, and tells of its health.
    Answers<pb::Done, pb::Renew>,
    // The present state of one assignment.
    On<pb::AssignmentNews>>;

/// Sees every run through.
using JobManager = caf::typed_actor<
    // Takes over a run that the store has opened.
    On<pb::StartJob>,
    // Stops a run. Its end is announced as any other.
    On<pb::StopRun>,
    // Cancels one trial, and is answered once that is stored.
    Answers<pb::Done, pb::CancelTrial>,
    // Is answered once all that the job manager knows is stored.
    Answers<pb::Done, pb::Shutdown>>::extend_with<NodeManager, ServiceRunner, CheckpointStore,
                                                  AllocationHolder, ActorLister>;

/// Chooses the trials of one search.
using Tuner = caf::typed_actor<
    // Takes the trials that have changed, and returns new ones and those to stop. One at a time.
    Answers<pb::TunerAdvice, pb::TunerQuestion>>;

/// The one actor that other processes reach by dialling. It admits runs, and passes most other
/// messages on to the actor that they are for.
using Coordinator = caf::typed_actor<
    // Starts, resumes or follows a run. The Client then hears how it goes.
    Answers<pb::Admission, pb::Submit, Client>,
    // Cancels or interrupts a run, and is answered when that has ended.
    Answers<pb::RunEnded, pb::StopRun>,
    // As the JobManager's.
    Answers<pb::Done, pb::CancelTrial>,
    // As the Store's, with the latest progress of the runs that are going on.
    Answers<pb::RunList, pb::ListRuns>,
    // Deletes a run that has ended, with its files.
    Answers<pb::Done, pb::RemoveRun>,
    // Frees the chunks and partial files that no run needs, without waiting for the usual time.
    Answers<pb::Done, pb::Tidy>,
    // From its own process: how a node can join, which pool managers need to know.
    On<pb::Listening>,
    // From its own process: lets nodes join, perhaps after taking up the stored runs.
    Answers<pb::Done, pb::Open>,
    // From its own process: interrupts its runs, and ends once they are saved.
    Answers<pb::Done, pb::Shutdown>>::extend_with<NodeRegistry, NodeManager, ServiceManager,
                                                  ArtifactStore, TrialSource, ActorLister>;

}  // namespace troupe
