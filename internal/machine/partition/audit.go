package partition

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// An audit makes a topic's homes agree with its records again, after a repair has cut records out or
// a recovery has gone on from old copies. The leader of partition 0 runs it:
//
//  1. It pauses the partitions, so that no home judges an ID meanwhile.
//  2. In each home, it finds a time before which no lost record's ID can have been committed.
//  3. Of the IDs that were committed since then, or are still claimed, it forgets those that no record has.
//  4. If a home is an old copy, it gives that home the IDs of the recent records that it lacks.
//  5. It clears each partition's marks, which ends the pause.
//
// The marks are durable and every step is safe to repeat, so an audit that is cut short starts again.

const (
	// listedSuspectsMax is about how many IDs one partition lists in one message.
	listedSuspectsMax = 1 << 20
	// verdictLagMax is how much later than a following record's an ID may be committed. A home
	// that runs asks about each claim within seconds.
	verdictLagMax = 30 * time.Second
)

type auditRequest struct{}

// Waits tells a cluster that the call may take long, and must not hold up others.
func (*auditRequest) Waits() bool { return true }

// audit is one run of an audit.
type audit struct {
	p       *Partition
	token   uint64
	config  *Config // the newest that any partition has
	members []*audited

	forgotten, learned int
}

// audited is one of the topic's partitions.
type audited struct {
	id shard.ID
	auditStanding
	// since is when the first ID of a lost record may have been committed here.
	since shard.Time
}

func (p *Partition) runAudit(ctx context.Context, _ *auditRequest) (*shard.None, error) {
	release, err := acquire(ctx, p.forgetting)
	if err != nil {
		return nil, err
	}
	defer release()
	a := &audit{p: p, token: rand.Uint64() | 1}
	ids, err := p.opts.Partitions(ctx, p.env.Spec.Name)
	if err != nil {
		return nil, err
	}
	if len(ids) == 0 || ids[0] != p.env.Spec.ID {
		return nil, fault.New(fault.UnknownShard, "%s has been deleted", p)
	}
	for _, id := range ids {
		a.members = append(a.members, &audited{id: id})
	}
	return none, a.run(ctx)
}

// acquire takes a lock that is a channel with room for one.
func acquire(ctx context.Context, lock chan struct{}) (release func(), _ error) {
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (a *audit) run(ctx context.Context) error {
	// Many partitions ask for the same audit, and only the first finds anything to do.
	if due, err := a.survey(ctx); !due {
		return err
	}
	err := fanout.Each(ctx, a.members, func(ctx context.Context, _ int, m *audited) error {
		return a.send(ctx, m.id, &auditCommand{Begin: true})
	})
	if err != nil {
		return err
	}
	if _, err := a.survey(ctx); err != nil {
		return err
	}
	if a.config.claims() {
		if err := a.compare(ctx); err != nil {
			return err
		}
	}
	err = fanout.Each(ctx, a.members, func(ctx context.Context, _ int, m *audited) error {
		return a.send(ctx, m.id, &auditCommand{End: true, Lost: m.Lost})
	})
	if err == nil {
		a.p.env.Log.Info("the topic's IDs match its records, and lost records can be sent again",
			"topic", a.p.env.Spec.Name, "ids_forgotten", a.forgotten, "ids_learned", a.learned)
	}
	return err
}

// survey asks each partition how it stands. It reports whether any waits for an audit, even if others fail to answer.
func (a *audit) survey(ctx context.Context) (due bool, _ error) {
	err := fanout.Each(ctx, a.members, func(ctx context.Context, _ int, m *audited) error {
		standing, err := askStanding.Call(ctx, a.p.env.Router, m.id, none)
		if err == nil {
			m.auditStanding = *standing
		}
		return err
	})
	for _, m := range a.members {
		due = due || m.doubtful() || m.Paused
		if m.Config != nil && (a.config == nil || m.Config.Version > a.config.Version) {
			a.config = m.Config
		}
	}
	return due, err
}

func (a *audit) send(ctx context.Context, to shard.ID, cmd *auditCommand) error {
	if !a.p.show().leading { // The next leader's audit would be interrupted.
		return fault.New(fault.NotLeader, "this node no longer leads %s", a.p)
	}
	cmd.Token = a.token
	_, err := auditEntry.Call(ctx, a.p.env.Router, to, cmd)
	return err
}

func (a *audit) compare(ctx context.Context) error {
	if !slices.ContainsFunc(a.members, (*audited).doubtful) {
		return nil
	}
	release, err := acquire(ctx, a.p.opts.Audits.comparing)
	if err != nil {
		return err
	}
	defer release()
	var holders []*audited
	var oldHomes []shard.ID
	for _, m := range a.members {
		isHome := slices.Contains(a.config.Homes.Shards, m.id)
		if isHome || len(m.Lost) > 0 { // Any other partition has at most the strays of its own records.
			holders = append(holders, m)
		}
		if isHome && m.Recovered {
			oldHomes = append(oldHomes, m.id)
		}
	}
	if err := a.findPeriods(ctx, holders); err != nil {
		return err
	}
	if err := a.forgetUnexplained(ctx, holders); err != nil || len(oldHomes) == 0 {
		return err
	}
	return a.learnMissing(ctx, oldHomes)
}

// findPeriods sets each holder's since, from the IDs of the records before each loss. The shards'
// clocks cannot be compared. Where a holder knows none of those IDs, all that it has are in doubt.
func (a *audit) findPeriods(ctx context.Context, holders []*audited) error {
	if int(a.config.Partitions) > len(a.members) { // A recovery has lost whole partitions.
		return nil
	}
	for _, h := range holders {
		h.since = never
	}
	for _, m := range a.members {
		if !m.doubtful() {
			continue
		}
		before, err := listNeighbours.Call(ctx, a.p.env.Router, m.id, &idsRequest{Config: a.config})
		if err != nil {
			return err
		}
		for _, h := range holders {
			if h != m && !slices.Contains(a.config.Homes.Shards, h.id) {
				continue
			}
			known, err := Recall.Call(ctx, a.p.env.Router, h.id, &RecallRequest{IDs: before.IDs, ForAudit: true})
			if err != nil {
				return err
			}
			h.since = min(h.since, known.earliest().Add(-verdictLagMax))
		}
	}
	return nil
}

// forgetUnexplained reads the topic's records once for every suspectsMax IDs that are in doubt.
func (a *audit) forgetUnexplained(ctx context.Context, holders []*audited) error {
	var total, passes uint64
	for _, h := range holders {
		counted, err := listSuspects.Call(ctx, a.p.env.Router, h.id, &suspectsRequest{Since: h.since})
		if err != nil {
			return err
		}
		total += counted.Count
		passes = max(passes, (total+suspectsMax-1)/suspectsMax, (counted.Count+listedSuspectsMax-1)/listedSuspectsMax)
	}
	for pass := range passes {
		if err := a.forgetShare(ctx, holders, suspectsRequest{Pass: pass, Passes: passes}); err != nil {
			return err
		}
	}
	return nil
}

func (a *audit) forgetShare(ctx context.Context, holders []*audited, share suspectsRequest) error {
	// They are listed before the records are read, so any record that one has is in its log by then.
	committed, lists := map[idstore.Fingerprint]bool{}, make([]*suspects, len(holders))
	for i, h := range holders {
		var err error
		share.Since = h.since
		if lists[i], err = listSuspects.Call(ctx, a.p.env.Router, h.id, &share); err != nil {
			return err
		}
		for id := range slices.Chunk(lists[i].Held, idstore.FingerprintBytes) {
			committed[idstore.ReadFingerprint(id)] = false
		}
		for id := range slices.Chunk(lists[i].Committed, idstore.FingerprintBytes) {
			committed[idstore.ReadFingerprint(id)] = true
		}
	}
	err := a.eachPage(ctx, func(page *idsPage) error {
		prints := page.IDs.prints()
		for i, note := range page.Notes {
			for age := range prints.Width {
				// An open transaction may yet abort, so its record does not explain a committed ID.
				if id := prints.At(i, age); note&noteOpen == 0 || !committed[id] {
					delete(committed, id)
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i, h := range holders {
		unexplained := map[idstore.Fingerprint]struct{}{}
		for id := range slices.Chunk(slices.Concat(lists[i].Held, lists[i].Committed), idstore.FingerprintBytes) {
			if _, left := committed[idstore.ReadFingerprint(id)]; left {
				unexplained[idstore.ReadFingerprint(id)] = struct{}{}
			}
		}
		for some := range slices.Chunk(slices.SortedFunc(maps.Keys(unexplained), idstore.Fingerprint.Compare), forgetIDsMax) {
			cmd := new(auditCommand)
			for _, id := range some {
				cmd.Forget = id.Append(cmd.Forget)
			}
			if err := a.send(ctx, h.id, cmd); err != nil {
				return err
			}
			a.forgotten += len(some)
		}
	}
	return nil
}

// learnMissing gives homes the IDs that they lack, of the committed records that are surely within the window.
func (a *audit) learnMissing(ctx context.Context, homes []shard.ID) error {
	return a.eachPage(ctx, func(page *idsPage) error {
		for _, home := range homes {
			var homed, missing idstore.Prints
			for i, note := range page.Notes {
				if note&(noteOpen|noteRecent) == noteRecent && a.config.Homes.Shards[note&noteHome] == home {
					homed.AppendID(page.IDs.prints(), i)
				}
			}
			if homed.Len() == 0 {
				continue
			}
			known, err := Recall.Call(ctx, a.p.env.Router, home, &RecallRequest{IDs: listOf(homed), ForAudit: true})
			if err != nil {
				return err
			}
			for i, memory := range known.Memories {
				if memory == (Memory{}) {
					missing.AppendID(homed, i)
				}
			}
			if missing.Len() == 0 {
				continue
			}
			if err := a.send(ctx, home, &auditCommand{Learn: listOf(missing)}); err != nil {
				return err
			}
			a.learned += missing.Len()
		}
		return nil
	})
}

// eachPage visits the IDs of the topic's records.
func (a *audit) eachPage(ctx context.Context, visit func(*idsPage) error) error {
	for _, m := range a.members {
		for req := (idsRequest{Config: a.config}); req.From >= 0; {
			page, err := listRecordIDs.Call(ctx, a.p.env.Router, m.id, &req)
			if err == nil {
				err = visit(page)
			}
			if err != nil {
				return err
			}
			req.From = page.Next
		}
	}
	return nil
}
