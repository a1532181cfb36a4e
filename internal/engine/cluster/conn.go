package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	protocolVersion = 1
	helloTimeout    = 5 * time.Second
	// inboundMax bounds the connections that peers have open here. Further ones are closed.
	inboundMax = 8192
)

// lane says what a connection is for. Snapshots and calls have connections of their own, so they
// never delay a heartbeat. On the Raft lane a heartbeat passes the entries that wait, but not
// those already being sent, so elections wait for such a backlog.
type lane uint8

const (
	laneRaft     lane = 1
	laneCalls    lane = 2
	laneSnapshot lane = 3
	laneFounding lane = 4 // only the hellos
	laneRecovery lane = 5 // the hellos, and then the inventory of the node that was called
)

// hello opens a connection, in each direction.
type hello struct {
	Version  int             `cbor:"1,keyasint"`
	Lane     lane            `cbor:"2,keyasint,omitempty"`
	Cluster  string          `cbor:"3,keyasint,omitempty"`
	From     shard.NodeID    `cbor:"4,keyasint,omitempty"` // zero for a caller that is not a member
	To       shard.NodeID    `cbor:"5,keyasint,omitempty"`
	Disk     shard.DiskID    `cbor:"6,keyasint,omitempty"`
	Address  string          `cbor:"7,keyasint,omitempty"`
	Rules    uint16          `cbor:"8,keyasint,omitempty"`
	Founded  bool            `cbor:"9,keyasint,omitempty"`
	Founders []shard.Founder `cbor:"10,keyasint,omitempty"`
	Refusal  *fault.Error    `cbor:"11,keyasint,omitempty"`
	InForce  uint16          `cbor:"12,keyasint,omitempty"`
	// LostDisks belonged to nodes that the cluster has recovered without.
	LostDisks []shard.DiskID `cbor:"20,keyasint,omitempty"`
}

func (d *Driver) hello(lane lane, to shard.NodeID) hello {
	h := hello{
		Version: protocolVersion, Lane: lane, Cluster: d.cfg.ClusterID,
		From: d.cfg.NodeID, To: to, Disk: d.diskID, Address: d.cfg.Address, Rules: d.cfg.Rules, InForce: d.Rules(),
		LostDisks: *d.recovery.lostDisks.Load(),
	}
	if r := d.replica(shard.MetaID); r != nil {
		h.Founded, h.Founders = true, r.founders
	}
	return h
}

func closeWith(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { conn.Close() })
}

// connect dials and exchanges hellos.
func connect(ctx context.Context, dial DialFunc, address string, own hello) (net.Conn, hello, error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	var answer hello
	conn, err := dial(ctx, address)
	if err != nil {
		return nil, answer, err
	}
	stop := closeWith(ctx, conn)
	if err = writeValue(conn, own); err == nil {
		err = readValue(conn, &answer, helloBytesMax)
	}
	if !stop() {
		err = ctx.Err()
	} else if answer.Refusal != nil {
		err = answer.Refusal
	}
	if err != nil {
		conn.Close()
		return nil, answer, fmt.Errorf("greet %s: %w", address, err)
	}
	return conn, answer, nil
}

func (d *Driver) accept() {
	slots := make(chan struct{}, inboundMax)
	for {
		conn, err := d.cfg.Listener.Accept()
		if errors.Is(err, net.ErrClosed) || err != nil && !d.pause(d.cfg.Tick) {
			return
		} else if err != nil {
			continue
		}
		select {
		case slots <- struct{}{}:
			d.network.Go(func() {
				d.serveConn(conn)
				<-slots
			})
		default:
			conn.Close()
		}
	}
}

// pause waits, and reports whether the driver is still open.
func (d *Driver) pause(span time.Duration) bool {
	select {
	case <-d.life.Done():
		return false
	case <-time.After(span):
		return true
	}
}

func (d *Driver) serveConn(conn net.Conn) {
	defer conn.Close()
	defer closeWith(d.life, conn)()
	timeout := time.AfterFunc(helloTimeout, func() { conn.Close() })
	defer timeout.Stop()
	var h hello
	if readValue(conn, &h, helloBytesMax) != nil {
		return
	}
	answer := d.hello(h.Lane, h.From)
	if refusal := d.admit(h, answer); refusal != nil {
		answer = hello{Version: protocolVersion, Refusal: refusal, LostDisks: answer.LostDisks}
	}
	if writeValue(conn, answer) != nil || answer.Refusal != nil || !timeout.Stop() {
		return
	}
	switch h.Lane {
	case laneRaft:
		d.readRaft(conn, h)
	case laneCalls:
		d.serveCalls(conn, h.From)
	case laneSnapshot:
		d.receiveSnapshot(conn, h.From)
	case laneRecovery:
		d.serveInventory(conn)
	}
}

func (d *Driver) admit(h, own hello) *fault.Error {
	switch {
	case h.Version != protocolVersion:
		return fault.New(fault.Unsupported, "node %d speaks version %d of the peer protocol, not %d", d.cfg.NodeID, protocolVersion, h.Version)
	case h.From == 0 && h.Lane == laneCalls:
	case h.Cluster != d.cfg.ClusterID:
		return fault.New(fault.PolicyViolation, "node %d belongs to cluster %s, not to cluster %.64s: check the peer addresses and the data directory", d.cfg.NodeID, d.cfg.ClusterID, h.Cluster)
	case h.Founded && own.Founded && !slices.Equal(h.Founders, own.Founders):
		return fault.New(fault.PolicyViolation, "nodes %d and %d belong to two clusters that were founded with the same list of members: wipe the data directory of the stray one", h.From, d.cfg.NodeID)
	case h.To != d.cfg.NodeID || h.From == d.cfg.NodeID || h.From <= 0:
		return fault.New(fault.PolicyViolation, "node %d called for node %d and reached node %d: check the peer addresses and the node IDs", h.From, h.To, d.cfg.NodeID)
	default:
		return d.admitMember(h)
	}
	return nil
}

// admitMember is for a node of this cluster.
func (d *Driver) admitMember(h hello) *fault.Error {
	switch refusal := d.admitSurvivor(h); {
	case refusal != nil:
		return refusal
	case h.Lane != laneFounding && d.Alive(h.From) && d.PeerDisk(h.From) != h.Disk:
		// Taking it for the same node after a wipe would delete the running one's replicas.
		return fault.New(fault.AlreadyExists, "node %d is already running with another data directory: choose another --node-id", h.From)
	default:
		return d.admitRules(h)
	}
}
