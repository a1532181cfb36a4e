package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
)

// join is sent to any member, by a node that may not be one. Without a ClusterID it only
// asks which cluster this is. With one it registers the node.
var join = shard.Define[joinRequest, joinReply](0x0641, shard.ModeRequest, "node.Join")

type joinRequest struct {
	ClusterID string    `cbor:"1,keyasint,omitempty"`
	Node      meta.Node `cbor:"2,keyasint"`
}

type joinReply struct {
	ClusterID string                  `cbor:"1,keyasint"`
	Peers     map[shard.NodeID]string `cbor:"2,keyasint"`
}

const (
	// joinPatience is how long a new node tries to reach a member before it fails to start.
	joinPatience = time.Minute
	// takenPatience outlasts the time for which a node that has just stopped still seems alive.
	takenPatience = 3 * time.Second
	askTimeout    = 3 * time.Second
)

// serve answers a join.
func (m *Member) serve(ctx context.Context, _ shard.NodeID, op shard.Code, message any) (any, error) {
	local := m.node.Load()
	if op != join.Code() {
		return nil, fault.New(fault.Unsupported, "this node does not take message %#x", uint16(op))
	}
	if local == nil || !local.View().Ready() {
		return nil, fault.New(fault.NoLeader, "that node has not found its cluster yet")
	}
	req := message.(*joinRequest)
	n, have := &req.Node, local.View().Nodes[req.Node.ID]
	n.Rules = max(n.Rules, shard.Rules1)
	tooOld := shard.Admit(n.ID, n.Rules, m.raft.Rules())
	switch {
	case req.ClusterID != "" && req.ClusterID != local.ClusterID():
		return nil, fault.New(fault.PolicyViolation, "node %d belongs to cluster %.64s, and node %d to cluster %s: check the peer "+
			"addresses, or start it on an empty directory", n.ID, req.ClusterID, local.NodeID(), local.ClusterID())
	case tooOld != nil:
		return nil, tooOld
	case have != nil && local.Alive(n.ID) && m.diskOf(n.ID) != n.Disk:
		return nil, fault.New(fault.AlreadyExists, "node %d is already running, at %s; choose another --node-id", n.ID, have.Peer)
	case req.ClusterID != "" && !local.View().Registered(n):
		if err := node.Command(ctx, local, meta.Register, n); err != nil {
			return nil, err
		}
	}
	return &joinReply{ClusterID: local.ClusterID(), Peers: peersOf(local.View())}, nil
}

func (m *Member) diskOf(id shard.NodeID) shard.DiskID {
	if id == m.self.ID {
		return m.self.Disk
	}
	return m.raft.PeerDisk(id)
}

// introduce learns the ID of the cluster that a new node is to join.
func (m *Member) introduce(node shard.NodeID) (clusterID string, err error) {
	began := time.Now()
	for warned := false; ; {
		reply, err := m.ask(context.Background(), m.seeds(nil), &joinRequest{Node: meta.Node{ID: node}})
		if err == nil {
			m.introduced = reply.Peers
			return reply.ClusterID, nil
		}
		waited := time.Since(began)
		if waited > joinPatience || waited > takenPatience && refused(err) {
			return "", fmt.Errorf("cannot join the cluster: %w", err)
		}
		if !warned && waited > takenPatience {
			warned = true
			m.cfg.Log.Warn("waiting to join the cluster", "error", err)
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-m.cfg.GiveUp:
			return "", fmt.Errorf("stopped waiting to join the cluster: %w", context.Canceled)
		}
	}
}

// refused reports whether a member answered with a refusal that time will not change.
func refused(err error) bool {
	_, answered := errors.AsType[*fault.Error](err)
	return answered && !fault.Retriable(err)
}

// seeds lists where members may be found: as the flags say, and as a View does if there is one.
func (m *Member) seeds(v *meta.View) []string {
	all := slices.Collect(maps.Values(m.cfg.Founders))
	if v != nil {
		all = slices.AppendSeq(all, maps.Values(peersOf(v)))
	}
	if host, port, err := net.SplitHostPort(m.cfg.Join); err == nil && net.ParseIP(host) == nil {
		// The name may stand for several nodes, and dialling it would always reach the same one.
		hosts, _ := net.LookupHost(host)
		for _, h := range hosts {
			all = append(all, net.JoinHostPort(h, port))
		}
	}
	all = slices.Compact(slices.Sorted(slices.Values(append(all, m.cfg.Join))))
	all = slices.DeleteFunc(all, func(address string) bool { return address == "" || address == m.self.Peer })
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// ask returns the first reply that a seed gives, or else a refusal if there was one.
func (m *Member) ask(ctx context.Context, seeds []string, req *joinRequest) (*joinReply, error) {
	failure := errors.New("no other member is known; give --join")
	req.Node.Rules = cmp.Or(m.cfg.Rules, shard.RulesNewest)
	for _, address := range seeds {
		bounded, cancel := context.WithTimeout(ctx, askTimeout)
		reply, err := cluster.Ask(bounded, m.cfg.Dial, address, join, req)
		cancel()
		if err == nil {
			return reply.(*joinReply), nil
		}
		if errors.Is(err, io.EOF) && m.cfg.Dial == nil {
			err = fmt.Errorf("%w (is that a peer port, and does it need --tls-cert and --tls-key?)", err)
		}
		if !refused(failure) {
			failure = err
		}
	}
	return nil, failure
}
