package cluster

import (
	"io"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/shard"
)

// On a slow link, pings and heartbeats wait behind a large entry. Bytes that keep arriving show that the
// peer is up meanwhile, and the election timers that depend on the link stand still. If the bytes
// stop, the peer is down as after any other silence.

// watchedReader notes that bytes have arrived, without the driver's lock.
type watchedReader struct {
	io.Reader
	arrived *atomic.Bool
}

func (r watchedReader) Read(b []byte) (int, error) {
	n, err := r.Reader.Read(b)
	if n > 0 {
		r.arrived.Store(true)
	}
	return n, err
}

// hear notes a sign of life. The peer's last ping holds until the next gets through.
func (p *peer) hear() {
	if p.heard = p.d.ticks; p.flags&flagHears != 0 {
		p.heardUs = p.d.ticks
	}
}

// backlogged reports whether the peer's bytes have kept coming for a whole tick with no ping among them.
func (p *peer) backlogged() bool { return p.heard > p.pingedAt+1 }

// delayed reports whether a node is up, and heartbeats to it or their answers wait behind a backlog.
func (d *Driver) delayed(id shard.NodeID) bool {
	p := d.peers[id]
	return p != nil && p.alive && (p.backlogged() || p.flags&flagBacklog != 0)
}

// majorityDelayed reports whether a leader has a majority only with voters that are delayed.
// Raft would have it step down for want of their answers. The other voters miss its heartbeats
// meanwhile, but are too few to elect anyone.
func (r *replica) majorityDelayed() bool {
	prompt, delayed := 0, 0
	for _, m := range r.config.Members {
		switch node := m.ID.node(); {
		case m.Learner:
		case r.d.delayed(node):
			delayed++
		case r.d.alive(node):
			prompt++
		}
	}
	half := r.config.voters() / 2
	return !r.d.unhealthy && prompt <= half && prompt+delayed > half
}
