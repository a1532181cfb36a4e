package cluster

import (
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// recoverClock starts the node's timekeeper, once the journal has been replayed.
func (d *Driver) recoverClock(replicas map[shard.ID]*replica) {
	var stored []int64
	for _, r := range replicas {
		stored = append(stored, r.applier.entry.Wall)
	}
	d.cfg.Timekeeper.Recover(stored)
}

// clockReading returns the system clock for a ping, in Unix milliseconds. It travels in the
// shard field, which a ping does not need. Older nodes ignore it, and send zero.
func (d *Driver) clockReading() shard.ID {
	wall, _ := d.cfg.Timekeeper.System()
	if wall == 0 {
		return 0
	}
	return shard.ID(max(wall/int64(time.Millisecond), 1))
}

// noteClock records the reading in a peer's ping. A ping opens each connection, so a node
// knows the clocks of those who vote for it before it leads. The caller holds d.mu.
func (p *peer) noteClock(reading shard.ID) {
	old := p.clock
	if p.clock = 0; reading != 0 {
		_, elapsed := p.d.cfg.Timekeeper.Read()
		p.clock = int64(reading)*int64(time.Millisecond) - int64(elapsed)
	}
	if time.Duration(p.clock-old).Abs() > time.Second || p.d.ticks%electionTicks == 0 {
		p.d.compareClocks()
	}
}

// compareClocks gives the timekeeper the peers' clocks. That of a peer that is down still
// counts, since it is carried on by this node's elapsed time. The caller holds d.mu.
func (d *Driver) compareClocks() {
	metadata := d.replica(shard.MetaID)
	if metadata == nil && len(d.peerList) == 0 {
		return
	}
	members, clocks := 1+len(d.peerList), map[shard.NodeID]int64{}
	if metadata != nil {
		members = max(members, len(metadata.config.Members))
	}
	for _, p := range d.peerList {
		if p.clock != 0 {
			clocks[p.id] = p.clock
		}
	}
	d.cfg.Timekeeper.Compare(clocks, members)
}
