package cluster

import (
	"cmp"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// sleepTicks without work put a group to sleep.
	sleepTicks = 3
	// lagTicks without keeping up take a replica out of the in-sync set.
	lagTicks = 5 * electionTicks
	// transferTicks pass between attempts to hand over a leadership.
	transferTicks = 3 * electionTicks
	// outcomeTicks is how long a former leader waits to learn what became of its proposals.
	outcomeTicks = 3 * electionTicks
)

// followerTimers counts ticks on a replica that does not lead.
type followerTimers struct {
	silent   int // since it heard from a leader
	orphaned int // since its leader's node went down, or zero
	resigned int // with proposals still pending
}

func (d *Driver) runTicker() {
	ticker := time.NewTicker(d.cfg.Tick)
	defer ticker.Stop()
	for {
		select {
		case <-d.life.Done():
			return
		case <-ticker.C:
		}
		if d.cfg.Faults != nil && d.cfg.Faults.Paused() {
			continue
		}
		d.mu.Lock()
		d.tick()
		d.unlock()
	}
}

// tick counts time in ticks and not by the clock, so that a paused process does not take its peers for down when it wakes.
func (d *Driver) tick() {
	d.ticks++
	d.watchDisk()
	for _, p := range d.peerList {
		p.tick()
	}
	d.tickReplicas()
	d.shedLog()
	d.shrinkBatches()
}

// watch has the next tick look at the replica.
func (r *replica) watch() {
	if !r.watched {
		r.watched, r.d.ticked = true, append(r.d.ticked, r)
	}
}

// tickReplicas leaves out the sleeping ones, unless something has happened that may wake them.
func (d *Driver) tickReplicas() {
	if d.scanned != d.epoch {
		d.scanned = d.epoch
		for _, r := range d.replicas.Sorted() {
			r.watch()
		}
	}
	due := d.ticked
	d.ticked = make([]*replica, 0, len(due))
	for _, r := range due {
		if r.watched = false; d.replica(r.spec.ID) != r {
			continue
		}
		if r.node != nil && !r.frozen {
			r.tick()
		} else {
			r.dropIfSuperseded()
		}
		if !r.asleep || r.node == nil || r.frozen || r.standsIn() {
			r.watch()
		}
	}
}

// standsIn reports whether the replica leads in place of the preferred leader.
func (r *replica) standsIn() bool {
	plan := r.d.plans[r.spec.ID]
	return r.leader != nil && plan != nil && len(plan.Voters) > 0 && plan.Voters[0] != r.id.node()
}

func (d *Driver) ticksIn(span time.Duration) int64 { return int64(span / d.cfg.Tick) }

// watchDisk notices a write or an apply that hangs. The node then falls silent, since
// a leader that went on sending heartbeats would keep its groups from electing another.
func (d *Driver) watchDisk() {
	stalled := max(d.writer.Tick(), d.appliers.Tick()) > d.ticksIn(d.cfg.StallAfter)
	if stalled && !d.stalled {
		d.cfg.Log.Error("the disk has stalled, so this node gives up its leaderships", "after", d.cfg.StallAfter)
		d.room.signal()
	}
	d.stalled = stalled
	if unhealthy := d.storageErr() != nil; unhealthy != d.unhealthy {
		d.unhealthy = unhealthy
		d.epoch++
	}
}

// shedLog keeps the logs within their budget. A replica that lags behind what is dropped will need a snapshot.
func (d *Driver) shedLog() {
	if d.logBytes <= d.cfg.LogBytesMax {
		return
	}
	largest := slices.SortedFunc(slices.Values(d.replicas.Sorted()), func(a, b *replica) int { return cmp.Compare(b.log.bytes, a.log.bytes) })
	for _, r := range largest {
		// A snapshot is wasted if the entries after it are gone by the time it lands.
		spared := r.copying() && d.logBytes <= 2*d.cfg.LogBytesMax
		if r.node != nil && !spared && d.logBytes > d.cfg.LogBytesMax*3/4 {
			r.log.trim(r.log.base + (r.applied-r.log.base+1)/2)
		}
	}
}

func (r *replica) copying() bool {
	return r.leader != nil && slices.ContainsFunc(r.config.Members, func(m member) bool { return r.leader.follower(m.ID).copying })
}

func (r *replica) tick() {
	if r.asleep && r.maySleepOn() {
		return
	}
	defer r.recoverPanic()
	if r.asleep {
		r.wake()
	}
	if r.touch(); r.leader != nil {
		r.tickLeader()
	} else {
		r.tickFollower()
	}
}

func (r *replica) maySleepOn() bool {
	if r.leader != nil {
		// Time alone can make a preferred leader ready, so look again now and then.
		return r.leader.epoch == r.d.epoch && ((r.d.ticks+int64(r.spec.ID))%electionTicks != 0 || !r.wantsPreferred())
	}
	group := r.d.Group(r.spec.ID)
	return group.Leader != 0 && group.Leader == r.lead.node() && group.Term == r.hard.term
}

func (r *replica) tickFollower() {
	t := &r.timers
	if t.resigned++; len(r.pending) > 0 && t.resigned > outcomeTicks {
		r.abandon(0)
	}
	if r.d.unhealthy {
		return
	}
	if t.silent++; t.silent%electionTicks == 0 {
		r.probe()
	}
	r.checkLeader()
	if r.d.leaving || r.lead != 0 && r.d.delayed(r.lead.node()) {
		return
	}
	r.node.Tick()
	// With the leader's node known to be down, the voters stand in turn without waiting out a timeout.
	if t.orphaned > 0 {
		if turn := t.orphaned - 2*r.rank(); turn == 1 || turn == 1+electionTicks/2 {
			r.campaign()
		}
		t.orphaned++
	}
}

// checkLeader forgets a leader whose node is down, so that this replica may vote for another.
func (r *replica) checkLeader() {
	if r.lead != 0 && r.leader == nil && !r.d.alive(r.lead.node()) {
		_ = r.node.ForgetLeader() // It returns no error for this message.
		r.timers.orphaned = 1
	}
}

// rank is how many live voters should stand before this one. It varies by shard, to spread the leaders.
func (r *replica) rank() int {
	var live []replicaID
	for _, m := range r.config.Members {
		if !m.Learner && r.d.alive(m.ID.node()) {
			live = append(live, m.ID)
		}
	}
	slices.Sort(live)
	return (slices.Index(live, r.id) + 1 + int(r.spec.ID>>1&0xffff)) % max(len(live), 1)
}

// preferred reports whether this replica should stand at once when its group has no leader.
func (r *replica) preferred() bool {
	if self, ok := r.config.on(r.id.node()); ok && !self.Learner && r.config.voters() == 1 {
		return true
	}
	if r.d.full(r.id.node()) {
		return false
	}
	if plan := r.d.plans[r.spec.ID]; plan != nil && len(plan.Voters) > 0 {
		return plan.Voters[0] == r.id.node()
	}
	return r.config.Members[0].ID == r.id
}

// probe tells the other members that this one has no leader. The leader wakes, or
// whoever knows that this one has been removed says so.
func (r *replica) probe() {
	for _, m := range r.config.Members {
		if m.ID != r.id {
			r.tell(m.ID, kindProbe)
		}
	}
	if plan := r.d.plans[r.spec.ID]; plan != nil {
		for _, node := range plan.Voters {
			if _, told := r.config.on(node); !told {
				r.tell(newReplicaID(0, node), kindProbe)
			}
		}
	}
}

func (r *replica) tell(to replicaID, kind kind) {
	r.d.send(to.node(), message{kind: kind, shard: r.spec.ID, from: r.id, to: to})
}

type progress = tracker.Progress

func (r *replica) eachProgress(visit func(replicaID, progress)) {
	r.node.WithProgress(func(id uint64, _ raft.ProgressType, p progress) { visit(replicaID(id), p) })
}

func (r *replica) tickLeader() {
	l := r.leader
	level, quorum := true, 0 // whether every live member has every entry, and how many voters do
	r.eachProgress(func(id replicaID, p progress) {
		f, alive := l.follower(id), r.d.alive(id.node())
		f.current = id == r.id || alive && p.Match >= l.mark && p.State == tracker.StateReplicate
		if f.lag++; f.current {
			f.lag = 0
		}
		if alive && p.Match == r.log.last() && !p.IsLearner {
			quorum++
		}
		level = level && (!alive || p.Match == r.log.last())
	})
	l.mark = r.hard.commit
	r.trimLog()
	busy := !l.serving || r.d.unhealthy
	if !busy {
		r.announce()
		busy = r.converge()
	}
	if len(l.reads) > 0 && l.idle >= sleepTicks {
		l.readsQueued = true // The library may drop a request.
	}
	busy = busy || len(l.reads) > 0 || len(r.queued) > 0 || r.applied < r.log.last()
	if l.idle++; l.idle <= sleepTicks || busy || !level || quorum <= r.config.voters()/2 {
		if !r.majorityDelayed() {
			r.node.Tick()
		}
		return
	}
	r.asleep, l.epoch = true, r.d.epoch
	for _, m := range r.config.Members {
		if m.ID != r.id && r.d.alive(m.ID.node()) {
			r.d.send(m.ID.node(), message{kind: kindSleep, shard: r.spec.ID, from: r.id, to: m.ID, term: r.hard.term, index: r.applied, floor: r.floor})
		}
	}
}

// announce tells every node who the group's members are, if that has changed.
func (r *replica) announce() {
	l := r.leader
	if !l.serving {
		return
	}
	var lists [4][8]shard.NodeID // so that the usual case, no change, allocates nothing
	voters, learners, inSync, following := lists[0][:0], lists[1][:0], lists[2][:0], lists[3][:0]
	for _, m := range r.config.Members {
		node, f := m.ID.node(), l.follower(m.ID)
		keepsUp := f.lag < lagTicks && r.d.alive(node) && !r.lost(m)
		if !m.Learner {
			if voters = append(voters, node); keepsUp {
				inSync = append(inSync, node)
			}
		} else if learners = append(learners, node); keepsUp && (f.current || slices.Contains(l.announced.Following, node)) {
			following = append(following, node)
		}
	}
	same := l.announced.Leader != 0
	update := func(old *[]shard.NodeID, now []shard.NodeID) {
		if slices.Sort(now); !slices.Equal(*old, now) {
			*old, same = append([]shard.NodeID(nil), now...), false
		}
	}
	update(&l.announced.Voters, voters)
	update(&l.announced.Learners, learners)
	update(&l.announced.InSync, inSync)
	update(&l.announced.Following, following)
	if !same {
		l.announced.Leader, l.announced.Term = r.id.node(), r.hard.term
		r.d.announce(r.spec.ID, l.announced)
	}
}
