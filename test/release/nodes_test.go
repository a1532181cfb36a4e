package release

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/serve/kafka"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memnet"
)

// pastClock runs on from a fixture's day, so that what the fixture holds never expires.
type pastClock struct{ from, started time.Time }

func (c pastClock) Read() (int64, time.Duration) {
	elapsed := time.Since(c.started)
	return c.from.Add(elapsed).UnixNano(), elapsed
}

// node is this build, running in the test's process.
type node struct {
	*brokertest.Broker
	member *membership.Member // nil on a single node
	kafka  *kafka.Server
	addr   string
}

// site is what the nodes of one test share. Peers' addresses are names on a network in memory.
type site struct {
	t     *testing.T
	clock shard.Clock
	net   *memnet.Network
	peers map[int32]string
	log   *slog.Logger
	auth  bool // clients must log in
}

func newSite(t *testing.T, from time.Time, peers map[int32]string) *site {
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	return &site{t: t, log: log, clock: pastClock{from, time.Now()}, net: memnet.New(0), peers: peers}
}

// memberConfig describes one of the founders.
func (s *site) memberConfig(dir string, id int32) membership.Config {
	cfg := s.joinerConfig(dir, id, s.peers[id], "")
	cfg.Founders = map[shard.NodeID]string{}
	for id, address := range s.peers {
		cfg.Founders[shard.NodeID(id)] = address
	}
	return cfg
}

func (s *site) joinerConfig(dir string, id int32, address, join string) membership.Config {
	return membership.Config{
		Dir: dir, NodeID: shard.NodeID(id), Join: join, Log: s.log,
		Dial:   func(ctx context.Context, to string) (net.Conn, error) { return s.net.Dialer(address)(ctx, to) },
		Listen: func() (net.Listener, string, error) { return s.net.Listen(address), address, nil },
	}
}

// open starts a node, which is a single one if member is nil.
func (s *site) open(dir string, member *membership.Member) (n *node, err error) {
	n = &node{member: member}
	cfg := brokertest.Config{Dir: dir, Log: s.log, Clock: s.clock, Auth: s.auth}
	if member != nil {
		cfg.Cluster = member
	}
	if n.Broker, err = brokertest.Open(cfg); err != nil {
		if member != nil {
			member.Stop()
		}
		return nil, err
	}
	s.t.Cleanup(n.stop)
	socket := must(net.Listen("tcp", "127.0.0.1:0"))
	n.kafka, n.addr = kafka.NewServer(n.Broker.Broker, kafka.Config{RequireLogin: s.auth}), socket.Addr().String()
	go func() { _ = n.kafka.Serve(socket, listenerName) }() // A failure shows in the requests.
	advertised := map[string]string{listenerName: n.addr}
	if n.Advertise(advertised); member != nil {
		member.Start(n.Node, advertised, "")
	}
	return n, nil
}

const listenerName = "PLAINTEXT"

func (n *node) ready() error {
	if n.member != nil {
		return n.member.Ready()
	}
	return n.Ready()
}

func (n *node) stop() {
	check(n.kafka.Shutdown(context.Background()))
	if n.member != nil {
		n.member.Stop()
	}
	check(n.Close())
}
