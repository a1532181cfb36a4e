package membership

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

// Config says which cluster a node belongs to, and how it is reached.
type Config struct {
	FS  vfs.FS // the default is vfs.OS()
	Dir string
	// NodeID is zero for the directory's, or for 1 in a new one.
	NodeID shard.NodeID
	// Founders lists a new cluster's first members. A node that is not among them joins through them.
	Founders map[shard.NodeID]string
	// Join is the peer address of a member, or a name for several.
	Join     string
	ReadOnly bool
	Rack     string
	// GiveUp, once closed, ends a new node's wait to join.
	GiveUp <-chan struct{}

	// Listen opens the peer port once the directory is locked, and returns the address that others dial.
	Listen func() (l net.Listener, address string, err error)
	Dial   cluster.DialFunc // the default is TCP
	Log    *slog.Logger     // the default discards
	// Rules, if set, makes the node act as a build that has no later version, for tests.
	Rules uint16
	// Tune, if set, adjusts the driver's configuration, for tests.
	Tune func(*cluster.Config)
}

// Member implements node.Cluster. Give it to node.Open, then call Start. To stop,
// call Leave, close the node's listeners, call Stop, and then close the node.
type Member struct {
	cfg      Config
	listener net.Listener
	self     meta.Node // fixed once Start has run
	founding bool
	// introduced is where the members were said to be when this node joined.
	introduced map[shard.NodeID]string

	raft   *cluster.Driver
	node   atomic.Pointer[node.Node]
	hosted *meta.View // guarded by the node's reconciler

	stop    context.CancelFunc
	running sync.WaitGroup
	failed  chan error
}

// New returns a Member that has done nothing yet.
func New(cfg Config) *Member {
	if cfg.FS == nil {
		cfg.FS = vfs.OS()
	}
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	return &Member{cfg: cfg, stop: func() {}, failed: make(chan error, 1)}
}

// driver gives the node the part of the Raft driver's figures that every driver has.
type driver struct{ *cluster.Driver }

func (d driver) Stats() engine.Stats { return d.Driver.Stats().Stats }

// Open implements node.Cluster.
func (m *Member) Open(base engine.Config, id datadir.Identity) (engine.Driver, error) {
	cfg := cluster.Config{
		Config: base, ClusterID: id.ClusterID, Listener: m.listener, Address: m.self.Peer, Dial: m.cfg.Dial,
		Meta: meta.Spec, Serve: m.serve, Recovered: recovered, Spared: spared, Expelled: m.fail,
	}
	cfg.Rules = cmp.Or(m.cfg.Rules, cfg.Rules)
	if m.founding {
		cfg.Founders = m.cfg.Founders
	}
	if m.cfg.Tune != nil {
		m.cfg.Tune(&cfg)
	}
	var err error
	if m.raft, err = cluster.Open(cfg); err != nil {
		return nil, err
	}
	if m.introduced != nil {
		m.raft.SetPeers(m.introduced)
	}
	return driver{m.raft}, nil
}

// Host implements node.Cluster.
func (m *Member) Host(ctx context.Context, v *meta.View) error {
	if v == m.hosted {
		return nil
	}
	m.raft.SetPeers(peersOf(v))
	if err := m.raft.Host(ctx, plansOf(v, v.SortedShards())); err != nil {
		return err
	}
	m.hosted = v
	return nil
}

// HostChanged implements node.Cluster.
func (m *Member) HostChanged(ctx context.Context, v *meta.View, ids []shard.ID) error {
	var placements []*meta.Placement
	var deleted []shard.ID
	for _, id := range ids {
		if p := v.Shards.Get(id); p != nil {
			placements = append(placements, p)
		} else {
			deleted = append(deleted, id)
		}
	}
	return m.raft.Replan(ctx, plansOf(v, placements), deleted)
}

func plansOf(v *meta.View, placements []*meta.Placement) []cluster.Plan {
	var everyone, readOnly []shard.NodeID
	for _, n := range v.SortedNodes() {
		if everyone = append(everyone, n.ID); n.ReadOnly {
			readOnly = append(readOnly, n.ID)
		}
	}
	plans := make([]cluster.Plan, 0, len(placements))
	for _, p := range placements {
		plan := cluster.Plan{Spec: p.Spec, Version: v.Index, Founders: p.Founders, Voters: p.Goal()}
		switch p.Spec.Kind {
		case shard.KindMeta:
			plan.Learners = without(everyone, plan.Voters)
		case shard.KindPartition:
			plan.Learners = without(readOnly, plan.Voters)
		}
		plans = append(plans, plan)
	}
	return plans
}

func without(nodes, drop []shard.NodeID) []shard.NodeID {
	return slices.DeleteFunc(slices.Clone(nodes), func(id shard.NodeID) bool { return slices.Contains(drop, id) })
}

func peersOf(v *meta.View) map[shard.NodeID]string {
	peers := make(map[shard.NodeID]string, len(v.Nodes))
	for id, n := range v.Nodes {
		peers[id] = n.Peer
	}
	return peers
}

// Alive implements node.Cluster.
func (m *Member) Alive(id shard.NodeID) bool { return m.raft.Alive(id) }

// Transfer implements node.Cluster.
func (m *Member) Transfer(id shard.ID, to shard.NodeID) error { return m.raft.Transfer(id, to) }

// SetRoom implements node.Cluster.
func (m *Member) SetRoom(bytes int64, full bool) { m.raft.SetRoom(bytes, full) }

// FullNodes implements node.Cluster.
func (m *Member) FullNodes() []shard.NodeID { return m.raft.FullNodes() }

// Driver returns the Raft driver, once the node is open.
func (m *Member) Driver() *cluster.Driver { return m.raft }

// PeerAddress returns where other nodes reach this one, once the node is open.
func (m *Member) PeerAddress() string { return m.self.Peer }

// Start begins to act for local, whose clients reach it at the Kafka listeners' addresses and at http.
func (m *Member) Start(local *node.Node, kafka map[string]string, http string) {
	m.self.ID, m.self.Disk, m.self.Kafka, m.self.HTTP = local.NodeID(), m.raft.Disk(), kafka, http
	m.self.Rack, m.self.ReadOnly = m.cfg.Rack, m.cfg.ReadOnly
	m.node.Store(local)
	var ctx context.Context
	ctx, m.stop = context.WithCancel(context.Background())
	m.running.Go(func() { m.run(ctx, local) })
}

// Ready returns why clients cannot rely on this node yet, or nil if they can.
func (m *Member) Ready() error {
	if err := m.raft.Recovering(); err != nil {
		return err
	}
	local := m.node.Load()
	if err := local.Ready(); err != nil {
		return err
	}
	if !local.View().Registered(&m.self) {
		return errors.New("this node is telling the cluster its addresses")
	}
	return nil
}

// Failed delivers the error if this node cannot be a member, as after its removal.
func (m *Member) Failed() <-chan error { return m.failed }

// Leave hands what this node leads to others, as far as ctx allows.
func (m *Member) Leave(ctx context.Context) {
	if m.raft == nil {
		return
	}
	if err := m.raft.Handover(ctx); err != nil {
		m.cfg.Log.Warn("some shards were not handed over, and will hold elections", "error", err)
	}
}

// Stop ends the Member's own work. It is also for one whose node failed to open.
func (m *Member) Stop() {
	m.stop()
	m.running.Wait()
	if m.raft == nil && m.listener != nil {
		_ = m.listener.Close()
	}
}
