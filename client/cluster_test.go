package client_test

import (
	"context"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/server"
)

// startCluster returns three nodes that are ready, node 1 first, and a function that starts one again.
func startCluster(t *testing.T) (nodes []*server.Server, open func(i int) *server.Server) {
	peers, probes := map[int32]string{}, make([]net.Listener, 3)
	for i := range probes {
		var err error
		probes[i], err = net.Listen("tcp", "127.0.0.1:0")
		succeed(t, err)
		peers[int32(i+1)] = probes[i].Addr().String()
	}
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	open = func(i int) *server.Server {
		node, err := server.Open(dirs[i], server.Config{HTTP: "127.0.0.1:0", NodeID: int32(i + 1), Peer: peers[int32(i+1)], Cluster: peers})
		succeed(t, err)
		t.Cleanup(func() { halt(t, node) })
		return node
	}
	for i, probe := range probes {
		succeed(t, probe.Close())
		nodes = append(nodes, open(i))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for _, node := range nodes {
		succeed(t, node.WaitReady(ctx))
	}
	return nodes, open
}

// halt stops a node without handing over what it leads.
func halt(t *testing.T, node *server.Server) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	succeed(t, node.Shutdown(ctx))
}

func TestCluster(t *testing.T) {
	nodes, _ := startCluster(t)
	// With one address, most partitions are reached by forwarding.
	t.Run("logs", func(t *testing.T) { conformAll(t, dialAddress(t, nodes[1].URL())) })
	t.Run("cursors", func(t *testing.T) { conformCursors(t, dialAddress(t, nodes[2].URL())) })
	t.Run("leaders", func(t *testing.T) { appendsFollowTheLeader(t, nodes) })
}

// Each node is stopped in turn, so the cursor's coordinator is, and its partition's leader, and the node that it reads through.
func TestACursorOutlivesEveryNode(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	nodes, reopen := startCluster(t)
	var relays []*relay
	var addresses []string
	for _, node := range nodes {
		relays = append(relays, startRelay(t, node))
		addresses = append(addresses, relays[len(relays)-1].URL)
	}
	topic, err := dialAddress(t, strings.Join(addresses, ","), client.WithRetryFor(2*time.Minute)).CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	log := topic.Partition(0)
	cur, err := log.Cursor(ctx, "c")
	succeed(t, err)
	for i := range nodes {
		var got []oncelog.Record
		read := make(chan error, 1)
		go func() {
			var err error
			got, err = cur.Next(ctx, 10)
			read <- err
		}()
		halt(t, nodes[i])
		succeed(t, errorOf(log.Append(ctx, valued("kept", "done")...)))
		if succeed(t, <-read); len(got) != 2 || got[0].Offset != int64(2*i) {
			t.Fatalf("without node %d the cursor gave %v", i+1, got)
		}
		succeed(t, cur.Ack(ctx, got[1].Offset))
		nodes[i] = reopen(i)
		relays[i].pointAt(t, nodes[i])
		succeed(t, nodes[i].WaitReady(ctx))
	}
	cur.Rewind()
	var got []oncelog.Record
	for more := true; more; { // A batch may end early, as where a segment's file gives way to its write buffer.
		batch, err := cur.Poll(ctx, 10)
		succeed(t, err)
		got, more = append(got, batch...), len(batch) > 0
	}
	if len(got) != 3 || got[0].Offset != 0 || got[1].Offset != 2 || got[2].Offset != 4 {
		t.Fatalf("the unacknowledged records are %v, want those at 0, 2 and 4", got)
	}
}

func appendsFollowTheLeader(t *testing.T, nodes []*server.Server) {
	ctx := t.Context()
	succeed(t, errorOf(nodes[0].Store().CreateTopic(ctx, "led", oncelog.TopicOptions{})))
	described, err := oncelogv1connect.NewTopicServiceClient(http.DefaultClient, nodes[0].URL()).
		DescribeTopic(ctx, &oncelogv1.DescribeTopicRequest{Name: "led", WithPartitions: true})
	succeed(t, err)
	leader := int(described.Partitions[0].Leader - 1)
	var relays []*relay // The leader's is in the middle, where the client looks last.
	var addresses []string
	for _, i := range []int{leader + 1, leader, leader + 2} {
		relays = append(relays, startRelay(t, nodes[i%3]))
		addresses = append(addresses, relays[len(relays)-1].URL)
	}
	topic, err := dialAddress(t, strings.Join(addresses, ","), client.WithRetryFor(2*time.Minute)).Topic(ctx, "led")
	succeed(t, err)

	var want []string
	appendSome := func() {
		for range 10 {
			want = append(want, strconv.Itoa(len(want)))
			succeed(t, errorOf(topic.Partition(0).Append(ctx, valued(want[len(want)-1])...)))
		}
	}
	appendSome()
	if relays[1].requests.Load() == 0 {
		t.Error("no append went straight to the leader")
	}
	// The leader stores an append, and goes before its answer arrives.
	relays[1].onLoss.Store(new(func() { halt(t, nodes[leader]) }))
	relays[1].lose.Store(1)
	appendSome()
	holds(t, topic.Read(ctx), strings.Join(want, " "))
}
