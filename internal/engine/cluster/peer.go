package cluster

import (
	"bufio"
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// unlistedTicks is how long a silent node that SetPeers does not list is remembered.
const unlistedTicks = 10 * electionTicks

// peer is another node. Messages to it go on a connection that we dial, and those from it
// come on one that it dials. It is guarded by d.mu.
type peer struct {
	d    *Driver
	id   shard.NodeID
	life context.Context // ends when the peer is forgotten
	end  context.CancelFunc
	wake chan struct{}

	address string
	listed  bool
	disk    shard.DiskID
	rules   uint16

	clock int64 // its system clock less our elapsed time, or zero if it has not said

	in         net.Conn
	arriving   atomic.Bool // bytes have come on in since the last tick or whole frame
	heard      int64       // the tick of its last bytes
	pingedAt   int64       // the tick of its last ping
	flags      uint8       // of that ping
	unhealthy  bool
	leaving    bool
	alive      bool
	aliveSince int64
	session    context.Context // ends when it goes down
	endSession context.CancelFunc

	out     *outbox
	heardUs int64
	queued  bool // out has messages that its sender has not been woken for

	idleCalls []net.Conn
	calls     chan struct{}
	waits     chan struct{}
	nested    chan struct{}
	copies    []copyJob
	copiers   int
}

func (d *Driver) peer(id shard.NodeID, address string) *peer {
	p := d.peers[id]
	if p == nil {
		p = &peer{d: d, id: id, address: address, heard: d.ticks, wake: make(chan struct{}, 1),
			calls: make(chan struct{}, callsMax), waits: make(chan struct{}, waitsMax), nested: make(chan struct{}, callsMax)}
		p.life, p.end = context.WithCancel(d.life)
		d.peers[id] = p
		d.listPeers()
		d.network.Go(p.dialLoop)
	}
	return p
}

func (d *Driver) listPeers() {
	d.peerList = slices.SortedFunc(maps.Values(d.peers), func(a, b *peer) int { return int(a.id - b.id) })
	d.epoch++
}

// SetPeers says where every member of the cluster is. This node may be among them.
func (d *Driver) SetPeers(addresses map[shard.NodeID]string) {
	d.mu.Lock()
	defer d.unlock()
	if d.closed {
		return
	}
	for _, p := range d.peerList {
		p.listed = false
	}
	for id, address := range addresses {
		if id != d.cfg.NodeID && address != "" {
			p := d.peer(id, address)
			// A node that is connected has said where it is, which may be newer.
			if p.listed = true; p.in == nil {
				p.address = address
			}
		}
	}
}

func (d *Driver) alive(id shard.NodeID) bool {
	p := d.peers[id]
	return id == d.cfg.NodeID || p != nil && p.alive
}

// send queues a message, or drops it and returns false. The caller holds d.mu.
func (d *Driver) send(to shard.NodeID, m message) bool {
	p := d.peers[to]
	if p == nil || p.out == nil || d.unhealthy && m.kind != kindPing && m.kind != kindAnnounce {
		return false
	}
	waiting, limit := p.out.size(), d.cfg.queueBytesMax()
	if waiting > limit && len(m.raft.GetEntries()) > 0 {
		return false
	}
	if waiting > 2*limit+shard.EntryBytesMax {
		p.hangUp() // An announcement must not be lost, and a new connection repeats them all.
		return false
	}
	p.out.add(m)
	p.queued = true
	return true
}

func (p *peer) ping() {
	flags := flagHears*bit(p.in != nil) | flagUnhealthy*bit(p.d.unhealthy) | flagLeaving*bit(p.d.leaving) | flagFull*bit(p.d.full(p.d.cfg.NodeID)) | flagBacklog*bit(p.backlogged())
	p.d.send(p.id, message{kind: kindPing, shard: p.d.clockReading(), flags: uint8(flags)})
}

func (p *peer) pinged(flags uint8) {
	p.pingedAt, p.flags = p.d.ticks, flags
	p.hear()
	if leaving := flags&flagLeaving != 0; leaving != p.leaving {
		p.leaving = leaving
		p.d.epoch++
	}
	p.unhealthy = flags&flagUnhealthy != 0
	p.d.noteFull(p.id, p.alive && flags&flagFull != 0)
}

func (p *peer) tick() {
	d := p.d
	if p.arriving.Swap(false) {
		p.hear()
	}
	if p.in != nil && d.ticks-p.heard > 3*electionTicks {
		closeSoon(p.in)
	}
	if p.out != nil && d.ticks-p.heardUs > 3*electionTicks {
		p.hangUp()
	}
	p.ping()
	p.updateAlive()
	if !p.listed && p.in == nil && d.ticks-p.heard > unlistedTicks && d.plans != nil {
		p.end()
		delete(d.peers, p.id)
		d.listPeers()
		d.compareClocks()
	}
}

// closeSoon closes a connection for a caller that holds d.mu: with TLS, closing writes.
func closeSoon(conn net.Conn) { go conn.Close() }

func (p *peer) hangUp() {
	p.out.close()
	p.out = nil
	nudge(p.wake)
}

// updateAlive decides whether the peer is alive.
func (p *peer) updateAlive() {
	d := p.d
	alive := p.in != nil && !p.unhealthy && d.ticks-p.heard <= electionTicks
	if alive == p.alive {
		return
	}
	p.alive, p.aliveSince = alive, d.ticks
	d.routes.setAlive(p.id, alive)
	d.epoch++
	d.news.signal()
	if alive {
		p.session, p.endSession = context.WithCancel(p.life)
		d.cfg.Log.Info("a peer is up", "node", p.id)
		return
	}
	p.endSession()
	d.noteFull(p.id, false)
	for _, conn := range p.idleCalls {
		closeSoon(conn)
	}
	if p.idleCalls = nil; !p.leaving && !d.closed {
		d.cfg.Log.Warn("a peer is down", "node", p.id)
	}
}

func (p *peer) dialLoop() {
	d := p.d
	var reported string
	for p.life.Err() == nil {
		d.mu.Lock()
		address := p.address
		d.mu.Unlock()
		conn, err := d.dialRaft(p.life, address, p.id)
		if err == nil {
			reported = ""
			p.writeRaft(conn)
		} else if _, refused := errors.AsType[*fault.Error](err); refused && err.Error() != reported {
			reported = err.Error()
			d.cfg.Log.Error("a peer refuses this node", "node", p.id, "error", err)
		}
		select {
		case <-p.life.Done():
		case <-p.wake:
		case <-time.After(2 * d.cfg.Tick):
		}
	}
}

// writeRaft sends the peer's queue until the connection fails.
func (p *peer) writeRaft(conn net.Conn) {
	d := p.d
	defer conn.Close()
	defer closeWith(p.life, conn)()
	out := &outbox{conn: conn}
	d.mu.Lock()
	p.out, p.heardUs = out, d.ticks
	p.ping()
	d.greet(p)
	d.unlock()
	out.send(p.wake, p.life.Done())
	d.mu.Lock()
	p.out = nil
	d.unlock()
}

// greet gives a peer that has just been reached what it may have missed.
func (d *Driver) greet(p *peer) {
	d.epoch++
	for _, r := range d.replicas.Sorted() {
		m, member := r.config.on(p.id)
		switch {
		case r.leader != nil && r.leader.serving:
			d.send(p.id, message{kind: kindAnnounce, shard: r.spec.ID, group: new(r.leader.announced)})
		case r.node == nil || r.lead != 0 || !member:
		case r.preferred():
			r.campaign()
		default:
			r.tell(m.ID, kindProbe)
		}
	}
}

// readRaft takes a peer's messages until the connection fails or a newer one replaces it.
func (d *Driver) readRaft(conn net.Conn, h hello) {
	d.mu.Lock()
	defer d.unlock()
	if d.closed {
		return
	}
	p := d.peer(h.From, h.Address)
	if p.in != nil {
		closeSoon(p.in)
		p.disconnect()
	}
	p.in, p.heard, p.disk, p.rules, p.unhealthy, p.leaving = conn, d.ticks, h.Disk, h.Rules, false, false
	p.pingedAt, p.flags = d.ticks, 0
	if h.Address != "" && (p.out == nil || !p.listed) {
		p.address = h.Address
	}
	p.ping()
	nudge(p.wake)

	r := bufio.NewReaderSize(watchedReader{conn, &p.arriving}, 64<<10)
	var messages []message
	var buf []byte
	for {
		d.unlock()
		var err error
		if buf, err = readFrame(r, keepIfSmall(buf), frameBytesMax); err == nil {
			messages, err = decodeMessages(messages[:0], buf)
		}
		d.mu.Lock()
		if p.in != conn {
			return
		}
		if err != nil {
			if errors.Is(err, errChecksum) || errors.Is(err, codec.ErrMalformed) {
				d.cfg.Log.Error("hanging up on a peer", "node", p.id, "error", err)
			}
			p.disconnect()
			return
		}
		p.arriving.Store(false)
		p.hear()
		for _, m := range messages {
			p.updateAlive()
			if !d.injectFaults(p, m) {
				d.receive(p, m)
			}
		}
		p.updateAlive()
		clear(messages)
	}
}

// disconnect forgets what the peer announced on its connection. It announces again on the next.
func (p *peer) disconnect() {
	p.in = nil
	p.updateAlive()
	p.d.routes.forget(p.id)
}
