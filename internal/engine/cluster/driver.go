package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// Driver is the Raft driver, of a cluster's member.
type Driver struct {
	cfg          Config
	diskID       shard.DiskID
	checkpointer *engine.Checkpointer
	journal      *journal.Journal
	replicas     engine.ReplicaSet[replica] // changed under membersMu and mu
	throttle     *rate.Limiter
	scratch      atomic.Uint64

	rulesMu vfs.Mutex     // held while a version is recorded
	inForce atomic.Uint32 // the version of the rules

	fullNodes atomic.Pointer[[]shard.NodeID] // changed under mu

	life    context.Context
	endLife context.CancelFunc
	network sync.WaitGroup // all that ends with life

	membersMu vfs.Mutex // one creation, replacement or removal of replicas at a time

	routes routes

	mu        engine.NodeLock
	disk      *diskFile // changed under membersMu too
	plans     map[shard.ID]*Plan
	peers     map[shard.NodeID]*peer
	peerList  []*peer
	ticks     int64
	epoch     uint64 // rises with whatever a sleeping leader should look at
	dirty     []*replica
	ticked    []*replica // those that the next tick looks at
	scanned   uint64     // epoch when a tick last looked at every replica
	proposers []*replica // with proposals that wait for Dispatch
	refused   []refusal
	dismissed []*replica
	receiving map[shard.ID]bool
	recovery  recoveryState
	diskRoom  diskRoom
	pauses    pauses

	writer      *engine.Writer[struct{}]
	appliers    *engine.Appliers[task]
	deferred    []deferredResponses
	wroteAt     int64 // the tick at which the last write ended
	writeFailed bool

	logBytes, proposedBytes, unappliedBytes int64

	stalled, unhealthy, leaving bool
	closed                      bool // Close has begun
	room, progress, news        event
	stats                       Stats
	handler                     shard.NodeHandler
}

func (d *Driver) replica(id shard.ID) *replica { return d.replicas.Get(id) }

// event wakes all who wait for it. It is guarded by d.mu.
type event struct{ waiters chan struct{} }

func (e *event) channel() <-chan struct{} {
	if e.waiters == nil {
		e.waiters = make(chan struct{})
	}
	return e.waiters
}

func (e *event) signal() {
	if e.waiters != nil {
		close(e.waiters)
		e.waiters = nil
	}
}

// await releases d.mu until the event, or until ctx ends.
func (d *Driver) await(ctx context.Context, e *event) error {
	happened := e.channel()
	d.unlock()
	defer d.mu.Lock()
	select {
	case <-happened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func nudge(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

type refusal struct {
	done shard.Completion
	err  error
}

func (d *Driver) refuse(p proposal, err error) {
	d.proposedBytes -= p.bytes()
	d.refused = append(d.refused, refusal{p.done, err})
	d.room.signal()
}

// processDirty sorts what the stepped groups have produced into the queues.
func (d *Driver) processDirty() {
	for i := 0; i < len(d.dirty); i++ {
		d.dirty[i].process()
		d.dirty[i].dirty, d.dirty[i] = false, nil
	}
	d.dirty = d.dirty[:0]
}

// unlock processes the stepped groups, wakes whoever has work, and releases d.mu.
func (d *Driver) unlock() {
	d.processDirty()
	if d.logBytes > 3*d.cfg.LogBytesMax+d.unappliedBytes+d.proposedBytes {
		d.shedLog()
	}
	d.writer.Dispatch()
	d.appliers.Dispatch()
	for _, p := range d.peerList {
		if p.queued {
			p.queued = false
			nudge(p.wake)
		}
	}
	refused := d.refused
	d.refused = nil
	d.mu.Unlock()
	for _, r := range refused {
		r.done.Complete(nil, r.err)
	}
}

// driverLock is d.mu for the writer and the appliers. Releasing it is Driver.unlock.
type driverLock Driver

func (l *driverLock) Lock()   { l.mu.Lock() }
func (l *driverLock) Unlock() { (*Driver)(l).unlock() }

// Open recovers a member's replicas, applying what it knows to be committed, and starts to
// talk to its peers. A single node's directory becomes that of a cluster's only member.
// The listener is closed if Open fails.
func Open(cfg Config) (*Driver, error) {
	if cfg.Listener == nil || cfg.ClusterID == "" {
		return nil, errors.New("cluster: Config needs a Listener and a ClusterID")
	}
	d, err := load(cfg)
	if err != nil {
		cfg.Listener.Close()
		return nil, err
	}
	d.mu.Lock()
	for _, r := range d.replicas.Sorted() {
		if r.join(); d.disk.retired(r.spec.ID, r.id) {
			d.dismiss(r)
		}
	}
	d.unlock()
	d.SetPeers(cfg.Founders)
	d.network.Go(d.runTicker)
	if own := d.recovery.file.Pending; own != nil {
		d.network.Go(func() { d.agree(own) })
	}
	d.network.Go(d.accept)
	if len(cfg.Founders) > 0 {
		d.network.Go(d.foundCluster)
	}
	return d, nil
}

// load recovers the replicas and starts the workers, but lets no replica join its group.
func load(cfg Config) (*Driver, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	d := &Driver{
		cfg: cfg, throttle: rate.NewLimiter(rate.Limit(cfg.CopyBytesPerSecond), chunkBytes),
		peers: map[shard.NodeID]*peer{}, receiving: map[shard.ID]bool{},
		routes: routes{groups: map[shard.ID]Group{}, alive: map[shard.NodeID]bool{cfg.NodeID: true}},
	}
	d.inForce.Store(uint32(cfg.RulesInForce))
	if d.disk, err = openDiskFile(cfg.Config); err != nil {
		return nil, err
	}
	if err := d.loadRecovery(); err != nil {
		return nil, err
	}
	if d.checkpointer, err = engine.OpenCheckpointer(cfg.Config, (*checkpointHost)(d)); err != nil {
		return nil, err
	}
	d.diskID, d.journal = d.disk.Disk, d.checkpointer.Journal()
	d.startWriter()
	d.appliers = engine.NewAppliers(cfg.Appliers, (*driverLock)(d), (*task).run, d.report)
	d.life, d.endLife = context.WithCancel(context.Background())
	if err := d.replay(); err != nil {
		d.closed = true
		d.endLife()
		d.stopWorkers()
		d.journal.Close()
		_ = closeMachines(d.replicas.Sorted()) // The first error says more.
		return nil, err
	}
	d.checkpointer.Run()
	return d, nil
}

// Close implements engine.Driver. Call Handover first, to spare clients an election.
func (d *Driver) Close() error {
	d.mu.Lock()
	if d.closed {
		d.mu.Unlock()
		return nil
	}
	d.closed = true
	d.writer.StopRetrying()
	d.dispatch()
	d.room.signal()
	d.news.signal()
	grace, cancel := context.WithTimeout(d.life, electionTicks*d.cfg.Tick)
	defer cancel()
	for d.proposedBytes > 0 && d.storageErr() == nil && d.await(grace, &d.room) == nil {
	}
	d.unlock()

	d.endLife()
	if d.cfg.Listener != nil {
		d.cfg.Listener.Close()
	}
	d.membersMu.Lock() // Only to wait: lockMembers refuses from now on.
	replicas := d.replicas.Sorted()
	d.membersMu.Unlock()
	d.mu.Lock()
	for _, r := range replicas {
		r.resign()
		r.abandon(0)
		r.node = nil
	}
	d.unlock()
	d.network.Wait()

	d.stopWorkers()
	err := d.checkpointer.Close()
	return errors.Join(err, closeMachines(replicas))
}

func (d *Driver) stopWorkers() {
	d.writer.Close()
	d.appliers.Close()
}

func closeMachines(replicas []*replica) (err error) {
	for _, r := range slices.Backward(replicas) {
		r.applyMu.Lock()
		closed := r.applier.closed
		r.applier.closed = true
		r.applyMu.Unlock()
		if closed {
			continue
		}
		if failed := r.machine.Close(); failed != nil && err == nil {
			err = fmt.Errorf("close %s: %w", r.spec, failed)
		}
	}
	return err
}

// Replica implements engine.Driver. A snapshot replaces the replica and closes its machine.
func (d *Driver) Replica(id shard.ID) shard.Replica {
	if r := d.replica(id); r != nil {
		return r
	}
	return nil
}

// Replicas implements engine.Driver.
func (d *Driver) Replicas() []shard.Replica { return d.replicas.Listed() }

// Dispatch implements engine.Driver.
func (d *Driver) Dispatch() {
	d.mu.Lock()
	defer d.unlock()
	d.dispatch()
}

func (d *Driver) dispatch() {
	for _, r := range d.proposers {
		r.wake()
	}
	clear(d.proposers)
	d.proposers = d.proposers[:0]
}

// Commit implements engine.Driver. A commit takes a round trip, so there is none to run inline.
func (d *Driver) Commit() { d.Dispatch() }

// Checkpoint implements engine.Driver, for this node's replicas.
func (d *Driver) Checkpoint(ctx context.Context, ids ...shard.ID) error {
	return d.checkpointer.Checkpoint(ctx, ids...)
}

// Scrub implements engine.Driver, for this node's journal.
func (d *Driver) Scrub(ctx context.Context) error { return d.checkpointer.Scrub(ctx) }
