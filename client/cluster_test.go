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

// startCluster returns three nodes that are ready. Node 1 is first.
func startCluster(t *testing.T) []*server.Server {
	peers, probes := map[int32]string{}, make([]net.Listener, 3)
	for i := range probes {
		var err error
		probes[i], err = net.Listen("tcp", "127.0.0.1:0")
		succeed(t, err)
		peers[int32(i+1)] = probes[i].Addr().String()
	}
	var nodes []*server.Server
	for i, probe := range probes {
		succeed(t, probe.Close())
		node, err := server.Open(t.TempDir(), server.Config{HTTP: "127.0.0.1:0", NodeID: int32(i + 1), Peer: peers[int32(i+1)], Cluster: peers})
		succeed(t, err)
		t.Cleanup(func() { halt(t, node) })
		nodes = append(nodes, node)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for _, node := range nodes {
		succeed(t, node.WaitReady(ctx))
	}
	return nodes
}

// halt stops a node without handing over what it leads.
func halt(t *testing.T, node *server.Server) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	succeed(t, node.Shutdown(ctx))
}

func TestCluster(t *testing.T) {
	nodes := startCluster(t)
	// With one address, most partitions are reached by forwarding.
	t.Run("logs", func(t *testing.T) { conformAll(t, dialAddress(t, nodes[1].URL())) })
	t.Run("cursors", func(t *testing.T) { conformCursors(t, dialAddress(t, nodes[2].URL())) })
	t.Run("leaders", func(t *testing.T) { appendsFollowTheLeader(t, nodes) })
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
