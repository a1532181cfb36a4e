package server_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/server"
)

// patience bounds waits that end at once unless something is wrong.
const patience = 90 * time.Second

// member is one node of a cluster on loopback, which can be stopped and started again.
type member struct {
	*server.Server
	t   *testing.T
	dir string
	cfg server.Config
}

func newMember(t *testing.T, cfg server.Config) *member {
	cfg.Kafka, cfg.HTTP = "127.0.0.1:0", "127.0.0.1:0"
	m := &member{t: t, dir: t.TempDir(), cfg: cfg}
	t.Cleanup(m.stop)
	return m
}

func (m *member) start() *member {
	m.Server = must(server.Open(m.dir, m.cfg))
	if m.cfg.Peer != "" {
		m.cfg.Peer = m.PeerAddr()
	}
	return m
}

func (m *member) await() *member {
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	defer cancel()
	if err := m.WaitReady(ctx); err != nil {
		m.t.Fatalf("node %d: %v", m.cfg.NodeID, err)
	}
	return m
}

// stop does not wait for a handover, like a node whose machine has gone.
func (m *member) stop() {
	if m.Server != nil {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		check(m.Shutdown(ctx))
	}
}

func (m *member) admin() oncelogv1connect.ClusterServiceClient {
	return oncelogv1connect.NewClusterServiceClient(http.DefaultClient, m.URL())
}

// until waits for the cluster, as m sees it, to have nothing wrong with it.
func (m *member) until(problem func(*oncelogv1.GetClusterResponse) string) {
	m.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		status := must(m.admin().GetCluster(m.t.Context(), &oncelogv1.GetClusterRequest{AllShards: true}))
		p := problem(status)
		if p == "" {
			return
		}
		if time.Now().After(deadline) {
			m.t.Fatalf("%s, in %v", p, status)
		}
	}
}

// settledOn wants every shard at rest and in sync on three of the nodes, or on all if there are fewer.
func settledOn(nodes ...int32) func(*oncelogv1.GetClusterResponse) string {
	return func(c *oncelogv1.GetClusterResponse) string {
		for _, s := range c.Shards {
			stray := slices.ContainsFunc(s.Replicas, func(id int32) bool { return !slices.Contains(nodes, id) })
			if stray || len(s.Target) > 0 || len(s.InSync) != len(s.Replicas) || len(s.Replicas) < min(3, len(nodes)) {
				return s.Name + " has not settled"
			}
		}
		return ""
	}
}

func joining(t *testing.T, id int32, through *member) *member {
	return newMember(t, server.Config{NodeID: id, Peer: "127.0.0.1:0", Join: through.PeerAddr()})
}

// foundCluster starts n nodes from one list.
func foundCluster(t *testing.T, n int32, adjust ...func(*server.Config)) []*member {
	peers := map[int32]string{}
	var probes []net.Listener
	for id := int32(1); id <= n; id++ {
		probes = append(probes, must(net.Listen("tcp", "127.0.0.1:0")))
		peers[id] = probes[id-1].Addr().String()
	}
	var members []*member
	for id := int32(1); id <= n; id++ {
		cfg := server.Config{NodeID: id, Peer: peers[id], Cluster: peers}
		for _, apply := range adjust {
			apply(&cfg)
		}
		check(probes[id-1].Close())
		members = append(members, newMember(t, cfg).start())
	}
	for _, m := range members {
		m.await()
	}
	return members
}

var deduplicating = oncelog.TopicOptions{Partitions: 3, DedupWindow: time.Hour}

// sendOrders appends the orders numbered in [from, to), and returns how many were new.
func (m *member) sendOrders(from, to int) (stored int) {
	var records []oncelog.Record
	for i := from; i < to; i++ {
		records = append(records, oncelog.Record{ID: fmt.Sprint(i), Value: fmt.Append(nil, "order ", i)})
	}
	for _, r := range must(must(m.Store().Topic(m.t.Context(), "orders")).Append(m.t.Context(), records...)) {
		if !r.Duplicate {
			stored++
		}
	}
	return stored
}

func (m *member) wantOrders(want int) {
	m.t.Helper()
	seen, count := map[string]bool{}, 0
	for rec, err := range must(m.Store().Topic(m.t.Context(), "orders")).Read(m.t.Context()) {
		check(err)
		seen[rec.ID], count = true, count+1
	}
	if count != want || len(seen) != want {
		m.t.Fatalf("node %d has %d orders with %d IDs, want %d", m.cfg.NodeID, count, len(seen), want)
	}
}

func TestASingleNodeGrowsAndIsThenReplaced(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	first := newMember(t, server.Config{}).start()
	must(first.Store().CreateTopic(ctx, "orders", deduplicating))
	first.sendOrders(0, 100)
	first.stop()

	first.cfg.Peer = "127.0.0.1:0"
	first.start().await()
	second := joining(t, 2, first).start().await()
	third := joining(t, 3, second).start().await()
	third.until(settledOn(1, 2, 3))
	if stored := third.sendOrders(50, 150); stored != 50 {
		t.Errorf("%d of the orders were new, want 50", stored)
	}

	fourth := joining(t, 4, third).start().await()
	must(second.admin().DrainNode(ctx, &oncelogv1.DrainNodeRequest{Node: 1}))
	second.until(settledOn(2, 3, 4))
	must(second.admin().RemoveNode(ctx, &oncelogv1.RemoveNodeRequest{Node: 1}))
	select {
	case err := <-first.Failed():
		if !strings.Contains(err.Error(), "has been removed") {
			t.Errorf("the removed node stopped with %v", err)
		}
	case <-time.After(patience):
		t.Error("the removed node runs on")
	}
	first.stop()
	if _, err := oncelog.Open(first.dir, nil); err == nil || !strings.Contains(err.Error(), "node 1 of a cluster") {
		t.Errorf("the library opened a member's directory: %v", err)
	}

	second.stop()
	if stored := fourth.sendOrders(0, 200); stored != 50 {
		t.Errorf("%d of the orders were new, want 50", stored)
	}
	fourth.wantOrders(200)
}

func TestAWipedNodeIsRebuilt(t *testing.T) {
	t.Parallel()
	nodes := foundCluster(t, 3)
	must(nodes[0].Store().CreateTopic(t.Context(), "orders", deduplicating))
	nodes[1].sendOrders(0, 100)
	nodes[2].stop()
	check(os.RemoveAll(nodes[2].dir))
	nodes[0].sendOrders(100, 200)

	nodes[2].start().await().until(settledOn(1, 2, 3))
	nodes[0].stop()
	if stored := nodes[2].sendOrders(0, 201); stored != 1 {
		t.Errorf("%d of the orders were new, want 1", stored)
	}
	nodes[2].wantOrders(201)
}

func TestANodeRemovedWhileItWasDownStopsOnItsReturn(t *testing.T) {
	t.Parallel()
	nodes := foundCluster(t, 3)
	nodes[2].stop()
	must(nodes[0].admin().DrainNode(t.Context(), &oncelogv1.DrainNodeRequest{Node: 3}))
	nodes[0].until(settledOn(1, 2))
	must(nodes[0].admin().RemoveNode(t.Context(), &oncelogv1.RemoveNodeRequest{Node: 3}))
	select {
	case err := <-nodes[2].start().Failed():
		if !strings.Contains(err.Error(), "has been removed") {
			t.Errorf("it stopped with %v", err)
		}
	case <-time.After(patience):
		t.Error("it runs on")
	}
}

func TestMovesAndReadOnlyNodes(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	nodes := foundCluster(t, 3)
	reader := joining(t, 4, nodes[0])
	reader.cfg.ReadOnly = true
	reader.start().await()
	must(reader.Store().CreateTopic(ctx, "orders", deduplicating))
	reader.sendOrders(0, 100)

	if _, err := nodes[0].admin().MoveShard(ctx, &oncelogv1.MoveShardRequest{Name: "orders", To: []int32{4}}); err == nil || !strings.Contains(err.Error(), "read-only") {
		t.Errorf("a move to the read-only node gave %v", err)
	}
	var writers sync.WaitGroup
	writers.Go(func() {
		for i := 100; i < 200; i++ {
			nodes[0].sendOrders(i, i+1)
		}
	})
	must(nodes[1].admin().MoveShard(ctx, &oncelogv1.MoveShardRequest{Name: "orders", To: []int32{3}}))
	nodes[1].until(func(c *oncelogv1.GetClusterResponse) string {
		i := slices.IndexFunc(c.Shards, func(s *oncelogv1.ClusterShard) bool { return s.Name == "orders-0" })
		if s := c.Shards[i]; !slices.Equal(s.Replicas, []int32{3}) || s.Leader != 3 || c.Nodes[3].Replicas != 0 {
			return "orders-0 has not moved"
		}
		return ""
	})
	writers.Wait()
	reader.wantOrders(200)
}

func TestRecoveringALostMajority(t *testing.T) {
	t.Parallel()
	nodes := foundCluster(t, 3)
	survivor := nodes[1]
	must(survivor.Store().CreateTopic(t.Context(), "orders", deduplicating))
	nodes[2].stop() // From here on no write is acknowledged without the survivor.
	survivor.sendOrders(0, 100)
	nodes[0].stop()

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := must(survivor.Store().Topic(ctx, "orders")).Append(ctx, oncelog.Record{ID: "0", Value: []byte("again")})
	if !oncelog.Retriable(err) {
		t.Errorf("without a majority an append gave %v", err)
	}
	survivor.stop()

	recovered, err := membership.Recover(node.Config{Dir: survivor.dir}, cluster.Loss{Lost: []shard.NodeID{1, 3}}, false)
	if err != nil || len(recovered.Copies) == 0 {
		t.Fatalf("recovered %v, %v", recovered, err)
	}
	survivor.start().await()
	for _, lost := range []int32{1, 3} {
		must(survivor.admin().DrainNode(t.Context(), &oncelogv1.DrainNodeRequest{Node: lost}))
	}
	survivor.until(settledOn(2))
	for _, lost := range []int32{1, 3} {
		must(survivor.admin().RemoveNode(t.Context(), &oncelogv1.RemoveNodeRequest{Node: lost}))
	}
	survivor.sendOrders(0, 101)
	survivor.wantOrders(101)
}

func TestMembersThatCannotBelongAreRefused(t *testing.T) {
	t.Parallel()
	own := newMember(t, server.Config{Peer: "127.0.0.1:0"}).start().await()
	single := newMember(t, server.Config{}).start()
	single.stop()
	const anyPort = "127.0.0.1:0"
	for want, c := range map[string]struct {
		dir string
		cfg server.Config
	}{
		"cannot run with --sync never": {t.TempDir(), server.Config{Peer: anyPort, SyncNever: true}},
		"needs --peer":                 {t.TempDir(), server.Config{Join: own.PeerAddr()}},
		"needs --node-id":              {t.TempDir(), server.Config{Peer: anyPort, Join: own.PeerAddr()}},
		"node 1 is already running":    {t.TempDir(), server.Config{Peer: anyPort, Join: own.PeerAddr(), NodeID: 1}},
		"cannot be merged":             {single.dir, server.Config{Peer: anyPort, Join: own.PeerAddr()}},
		"belongs to node 1":            {single.dir, server.Config{Peer: anyPort, NodeID: 2}},
	} {
		if _, err := server.Open(c.dir, c.cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	check(must(oncelog.Open(single.dir, nil)).Close()) // The refusals left it a single node's.

	stranger := newMember(t, server.Config{Peer: anyPort, NodeID: 2}).start().await()
	stranger.stop()
	stranger.cfg.Join = own.PeerAddr()
	var err error
	if stranger.Server, err = server.Open(stranger.dir, stranger.cfg); err == nil {
		select {
		case err = <-stranger.Failed():
		case <-time.After(patience):
			err = errors.New("it runs on")
		}
	}
	if !strings.Contains(err.Error(), "belongs to cluster") {
		t.Errorf("a node of another cluster: %v", err)
	}
}
