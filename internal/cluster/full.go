package cluster

import (
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
)

// SetFull has this node's pings say whether it has run out of room for appends. A follower
// cannot refuse an entry, so it is for the leaders to stop taking them.
func (d *Driver) SetFull(full bool) { d.full.Store(full) }

// FullPeers returns the live peers that say they are full. It takes no lock, and callers
// must not change the slice.
func (d *Driver) FullPeers() []shard.NodeID {
	if peers := d.fullPeers.Load(); peers != nil {
		return *peers
	}
	return nil
}

// noteFull records what the peer has said. The caller holds d.mu.
func (p *peer) noteFull(full bool) {
	peers := p.d.FullPeers()
	switch i := slices.Index(peers, p.id); {
	case full && i < 0:
		p.d.fullPeers.Store(new(append(slices.Clone(peers), p.id)))
	case !full && i >= 0:
		p.d.fullPeers.Store(new(slices.Delete(slices.Clone(peers), i, i+1)))
	}
}
