package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/memnet"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

var ctx = context.Background()

type nodes = []shard.NodeID

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

type node struct {
	*cluster.Driver // nil while it is down
	fs              *memfs.FS
	cfg             cluster.Config
}

// rig is a cluster of lists on a simulated network and simulated time.
type rig struct {
	t     *testing.T
	net   *memnet.Network
	nodes map[shard.NodeID]*node
	plans map[shard.ID]cluster.Plan
	tune  func(*cluster.Config)
}

func host(id shard.NodeID) string { return fmt.Sprint("node", id) }

func simulate(t *testing.T, count shard.NodeID, tune func(*cluster.Config), story func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, net: memnet.New(time.Millisecond), nodes: map[shard.NodeID]*node{}, plans: map[shard.ID]cluster.Plan{}, tune: tune}
		defer func() {
			for _, id := range r.ids() {
				r.kill(id, memfs.KeepUnsynced)
			}
		}()
		for id := range count {
			r.start(id + 1)
		}
		story(r)
	})
}

func (r *rig) ids() nodes { return slices.Sorted(maps.Keys(r.nodes)) }

func (r *rig) start(id shard.NodeID) {
	r.t.Helper()
	if r.nodes[id] == nil {
		r.nodes[id] = &node{fs: memfs.New()}
	}
	n := r.nodes[id]
	must(r.t, vfs.MkdirAllSynced(n.fs, shardtest.Dir))
	n.cfg = cluster.Config{
		Config:    engine.Config{FS: n.fs, Dir: shardtest.Dir, Factory: shardtest.NewList, NodeID: id, JournalBytesMax: 256 << 10, RulesInForce: shard.RulesNewest},
		ClusterID: "test", Address: host(id), Listener: r.net.Listen(host(id)), Dial: r.net.Dialer(host(id)), LogBytesMax: 16 << 10,
	}
	if os.Getenv("ONCELOG_TEST_LOG") != "" {
		n.cfg.Log = slog.New(slog.NewTextHandler(os.Stderr, nil)).With("self", id)
	}
	if r.tune != nil {
		r.tune(&n.cfg)
	}
	var err error
	n.Driver, err = cluster.Open(n.cfg)
	must(r.t, err)
	r.publish()
}

func (r *rig) kill(id shard.NodeID, loss memfs.Loss) {
	if n := r.nodes[id]; n.Driver != nil {
		r.net.Reset(host(id), true)
		n.fs = n.fs.PowerCut(loss, uint64(n.fs.Steps()))
		_ = n.Close() // It fails, since the power is off.
		n.Driver = nil
	}
}

func (r *rig) isolate(id shard.NodeID) {
	for _, other := range r.ids() {
		r.net.Cut(host(id), host(other))
		r.net.Cut(host(other), host(id))
	}
}

// publish stands in for the metadata.
func (r *rig) publish() {
	peers := map[shard.NodeID]string{}
	for id := range r.nodes {
		peers[id] = host(id)
	}
	for _, id := range r.ids() {
		if n := r.nodes[id]; n.Driver != nil {
			n.SetPeers(peers)
			_ = n.Host(ctx, slices.Collect(maps.Values(r.plans))) // A node with a faulty disk is told again later.
		}
	}
}

func (r *rig) plan(id shard.ID, voters nodes, learners ...shard.NodeID) {
	plan, exists := r.plans[id]
	for _, node := range voters {
		if !exists {
			plan.Founders = append(plan.Founders, shard.Founder{Node: node, Disk: r.nodes[node].Disk()})
		}
	}
	plan.Spec, plan.Voters, plan.Learners = shardtest.ListSpec(id), voters, learners
	plan.Version++
	r.plans[id] = plan
}

func (r *rig) place(id shard.ID, voters nodes, learners ...shard.NodeID) {
	r.plan(id, voters, learners...)
	r.publish()
}

func (r *rig) try(via shard.NodeID, id shard.ID, line string) (*shardtest.Added, error) {
	return shardtest.Add.Call(ctx, r.nodes[via], id, &line)
}

func (r *rig) add(via shard.NodeID, id shard.ID, lines ...string) {
	r.t.Helper()
	for _, line := range lines {
		_, err := r.try(via, id, line)
		must(r.t, err)
	}
}

// flood adds more than the logs in memory keep.
func (r *rig) flood(via shard.NodeID, id shard.ID) (lines []string) {
	r.t.Helper()
	for i := range 100 {
		lines = append(lines, fmt.Sprintf("%01000d", i))
	}
	r.add(via, id, lines...)
	time.Sleep(time.Second)
	return lines
}

func (r *rig) local(node shard.NodeID, id shard.ID) []string {
	if n := r.nodes[node]; n.Driver != nil && n.Replica(id) != nil {
		return n.Replica(id).Machine().(*shardtest.List).Lines()
	}
	return nil
}

// eventually returns how long the condition took to hold.
func (r *rig) eventually(what string, holds func() bool) time.Duration {
	r.t.Helper()
	began := time.Now()
	for !holds() {
		if time.Since(began) > time.Minute {
			r.t.Fatalf("a minute passed before %s\n%s", what, r.describe())
		}
		time.Sleep(20 * time.Millisecond)
	}
	return time.Since(began)
}

func (r *rig) describe() (text string) {
	for _, id := range slices.Sorted(maps.Keys(r.plans))[:min(len(r.plans), 5)] {
		text += fmt.Sprintf("shard %d: plan %v %v\n", id, r.plans[id].Voters, r.plans[id].Learners)
		for _, node := range r.ids() {
			if n := r.nodes[node]; n.Driver != nil && n.Replica(id) != nil {
				text += fmt.Sprintf("  node %d: %+v, %d lines, %+v\n", node, n.Replica(id).Status(), len(r.local(node, id)), n.Group(id))
			}
		}
	}
	return text
}

// settled reports whether a shard lives exactly where its plan says.
func (r *rig) settled(id shard.ID) bool {
	plan := r.plans[id]
	for node, n := range r.nodes {
		if n.Driver == nil {
			continue
		}
		g, wanted := n.Group(id), slices.Contains(plan.Voters, node) || slices.Contains(plan.Learners, node)
		if g.Leader != plan.Voters[0] || !slices.Equal(g.InSync, slices.Sorted(slices.Values(plan.Voters))) ||
			len(g.Voters) != len(g.InSync) || len(g.Following) != len(plan.Learners) || wanted != (n.Replica(id) != nil) {
			return false
		}
	}
	return true
}

func (r *rig) wantEverywhere(id shard.ID, want ...string) {
	r.t.Helper()
	r.eventually("the shard settled", func() bool { return r.settled(id) })
	for _, node := range slices.Concat(r.plans[id].Voters, r.plans[id].Learners) {
		r.eventually(fmt.Sprintf("node %d had the %d lines", node, len(want)), func() bool { return slices.Equal(r.local(node, id), want) })
	}
}
