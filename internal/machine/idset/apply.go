package idset

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// Apply implements shard.Machine.
func (m *Machine) Apply(e *shard.Entry) (any, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.locks.tidy()
	return commands.Apply(m, e)
}

func (m *Machine) applyTick(e *shard.Entry, tick *TickRequest) (any, error) {
	m.store.Require(tick.Key)
	m.advance(e.Clock, tick.Settings)
	if tick.Cutoff != 0 && tick.Settings == m.settings && e.Rules >= shard.Rules2 {
		m.store.Expire(tick.Cutoff)
	}
	return &shard.None{}, nil
}

func (m *Machine) applyChange(e *shard.Entry) (any, error) {
	var req Request
	if err := req.DecodeCompact(e.Data); err != nil || req.Op == Check {
		return fault.New(fault.InvalidRequest, "entry %d: %v", e.Index, errMalformed), nil
	}
	if refusal := m.store.Admit(req.IDs); refusal != nil {
		return refusal, nil
	}
	m.advance(e.Clock, req.Settings)
	return m.change(e, &req)
}

// advance moves the shard's time on. The old window holds up to the moment of a change.
func (m *Machine) advance(now shard.Time, settings Settings) {
	m.store.Expire(m.settings.mark(now))
	if settings.Version > m.settings.Version {
		m.settings = settings
		m.store.Expire(m.settings.mark(now))
	}
	m.locks.expire(now)
	m.now = now
}

// mark returns the latest commit time that has expired by now.
func (s Settings) mark(now shard.Time) shard.Time {
	if s.Window <= 0 {
		return 0
	}
	return now.Add(-s.Window)
}

func (m *Machine) change(e *shard.Entry, req *Request) (*Reply, error) {
	reply := &Reply{Statuses: make([]Status, req.IDs.Len())}
	if req.Op == Commit {
		return reply, m.commit(req, reply)
	}
	verdicts, err := m.store.Lookup(req.IDs, nil)
	if err != nil {
		return nil, err
	}
	switch req.Op {
	case Lock:
		m.lock(e, req, verdicts, reply)
	case Rollback:
		m.rollback(req, verdicts, reply)
	default:
		err = m.forget(req, verdicts, reply)
	}
	return reply, err
}

// liveAt reports whether g is a lock that has not timed out.
func (g *grant) liveAt(now shard.Time) bool { return g != nil && g.Deadline > now }

// holds reports whether the caller may end g's locks. Shackle's routes all act as nobody.
func (r *Request) holds(g *grant) bool {
	return g.Owner == r.Owner && (r.Owner != Owner{} || r.Ownerless)
}

func (m *Machine) lock(e *shard.Entry, req *Request, verdicts []idstore.Verdict, reply *Reply) {
	// Timed-out locks only come from live ones, so trimming them here bounds them.
	for m.locks.lapsed.locks > req.LocksMax {
		m.locks.forgetOldestLapsed()
	}
	fresh := &grant{
		Index: e.Index, Owner: req.Owner, Deadline: m.now.Add(req.Timeout), Generation: req.IDs.Generation,
		IDs: make([]byte, 0, len(verdicts)*idstore.FingerprintBytes),
	}
	m.locks.open(fresh)
	for i, verdict := range verdicts {
		if verdict == idstore.Seen {
			reply.Statuses[i] = Exists
			m.counts.Duplicates++
			continue
		}
		g, f := m.locks.find(req.IDs, i)
		switch live := g.liveAt(m.now); {
		case g == fresh, live && (req.Ownerless || !req.holds(g)):
			reply.Statuses[i] = Busy
			continue
		case !live && m.locks.live.locks >= req.LocksMax:
			m.counts.Refused++
			continue
		case !live && g != nil:
			reply.Flagged = append(reply.Flagged, i)
			m.counts.Retaken++
		case live && g.retook(f): // This may be a retry, whose first answer was lost.
			reply.Flagged = append(reply.Flagged, i)
		}
		if g != nil {
			m.locks.release(g, f)
		}
		m.locks.take(fresh, req.IDs.At(i, 0))
		reply.Statuses[i] = Locked
	}
	if e.Rules >= shard.Rules2 && !req.Ownerless {
		for _, i := range reply.Flagged {
			fresh.Retaken = append(fresh.Retaken, req.IDs.At(i, 0))
		}
		slices.SortFunc(fresh.Retaken, idstore.Fingerprint.Compare)
	}
}

// commit looks up only the IDs that have no lock: one that has cannot be committed yet.
func (m *Machine) commit(req *Request, reply *Reply) error {
	var (
		verdicts = make([]idstore.Verdict, len(reply.Statuses))
		unlocked = make([]bool, len(reply.Statuses))
		unknown  idstore.Prints
		places   []int
	)
	for i := range reply.Statuses {
		reply.Statuses[i] = Exists
		g, f := m.locks.find(req.IDs, i)
		if g == nil {
			unknown.AppendID(req.IDs, i)
			verdicts[i], places = idstore.Seen, append(places, i)
			continue
		}
		unlocked[i] = !g.liveAt(m.now) || !req.holds(g)
		m.locks.release(g, f)
		m.counts.Committed++
	}
	if err := m.store.AddUnseen(req.IDs, verdicts, m.now); err != nil {
		return err
	}
	verdicts, err := m.store.Lookup(unknown, verdicts)
	if err != nil {
		return err
	}
	for n, i := range places {
		if unlocked[i] = verdicts[n] == idstore.Unseen; unlocked[i] {
			m.counts.Committed++
		}
	}
	for i, is := range unlocked {
		if is {
			reply.Flagged = append(reply.Flagged, i)
			m.counts.Unlocked++
		}
	}
	return m.store.AddUnseen(unknown, verdicts, m.now)
}

// status is what check answers for ID i, with the lock that it has, live or not.
func (m *Machine) status(req *Request, i int, verdict idstore.Verdict, now shard.Time) (Status, *grant, idstore.Fingerprint) {
	g, f := m.locks.find(req.IDs, i)
	switch {
	case verdict == idstore.Seen:
		return Exists, g, f
	case !g.liveAt(now):
		return Open, g, f
	case req.holds(g):
		return Locked, g, f
	}
	return Busy, g, f
}

func (m *Machine) rollback(req *Request, verdicts []idstore.Verdict, reply *Reply) {
	for i, verdict := range verdicts {
		status, g, f := m.status(req, i, verdict, m.now)
		if status == Locked {
			m.locks.release(g, f)
			status = Open
		}
		reply.Statuses[i] = status
	}
}

func (m *Machine) forget(req *Request, verdicts []idstore.Verdict, reply *Reply) error {
	for i, verdict := range verdicts {
		reply.Statuses[i] = Open
		switch status, g, f := m.status(req, i, verdict, m.now); {
		case status == Busy:
			reply.Statuses[i] = Busy
		case status == Exists:
			if err := m.store.Forget(req.IDs, i); err != nil {
				return err
			}
		case g != nil:
			m.locks.release(g, f)
		}
	}
	return nil
}
