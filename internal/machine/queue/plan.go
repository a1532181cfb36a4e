package queue

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// scanBytesMax and scanRecordsMax bound what one take reads of the log.
	scanBytesMax, scanRecordsMax = 8 << 20, 1 << 14
	// keyedScanRecordsMin is how far ahead a queue with order by key looks at least, since some records must wait.
	keyedScanRecordsMin = 256
)

// plan is a take that has been proposed.
type plan struct {
	ticket, epoch  uint64
	frontier       int64 // once it is applied
	admits, leases int
	done           chan struct{}
	taken          *taken
	err            error
}

// outlook is a queue as it will be once the takes under way have been applied.
type outlook struct {
	desk     *desk
	policy   Policy // the queue's
	news     Policy // the request's, if it changes that
	epoch    uint64
	frontier int64
	end      int64
	// available records could be leased, free is how many more may be, and room how many may be taken up.
	available, free, room int
	// upkeep says that an entry that leases nothing must come first.
	upkeep, needsKeys bool
	// last is the newest take under way, or nil.
	last *plan
	// The outlook holds until changed is closed, and for at most lasts.
	changed <-chan struct{}
	lasts   time.Duration
}

func (o *outlook) canScan() bool { return o.room > 0 && o.frontier < o.end }

// worthTaking reports whether a take may lease something or bring that nearer.
func (o *outlook) worthTaking() bool {
	return o.upkeep || o.free > 0 && (o.available > 0 || o.canScan())
}

// look works out an outlook. It counts the records that are due for a retry only as far as want needs.
func (l *Leader) look(ref Ref, policy Policy, want int) (o outlook, err error) {
	now := l.log.Self.Now()
	err = l.with(ref, func(q *queue, d *desk) {
		o = outlook{desk: d, policy: q.Policy, news: q.news(policy), epoch: q.Epoch, frontier: q.Frontier, needsKeys: q.needsKeys()}
		admits, leases := 0, 0
		for _, p := range d.pending {
			if q.Reign != l.by.Reign || p.ticket > q.ticket {
				if o.last, admits, leases = p, admits+p.admits, leases+p.leases; p.epoch == q.Epoch {
					o.frontier = max(o.frontier, p.frontier)
				}
			}
		}
		o.available = len(q.ready) + q.waiting.countDue(0, int64(now), want+leases) + admits - leases
		o.free, o.room = int(q.Policy.InFlight)-q.count(inFlight)-leases, q.room()-admits
		// Nodes may differ in what they make of one version of the policy. Waking for that would never end.
		if o.news.Version > q.Policy.Version || o.needsKeys || o.last == nil && q.hasLapses(now, l.by.Reign) {
			o.available, o.room, o.upkeep = 0, 0, o.last == nil
		}

		next := int64(never)
		if q.nextLapse > int64(now) {
			next = q.nextLapse
		}
		if len(q.waiting) > 0 && q.waiting[0].at > int64(now) {
			next = min(next, q.waiting[0].at)
		}
		if l.state.changed == nil {
			l.state.changed = make(chan struct{})
		}
		o.changed, o.lasts = l.state.changed, time.Duration(next-int64(now))
	})
	o.end = l.log.Ends().end(o.policy.Uncommitted) // Only now, so that changed tells of any later end.
	return o, err
}

// propose works out a take for a request and proposes it. Without a plan, the outlook says what to wait for.
// misses counts the takes that have found nothing for this request.
func (l *Leader) propose(ctx context.Context, req *ReceiveRequest, r *reader, misses int) (*plan, outlook, error) {
	o, err := l.look(req.Queue, req.Policy, 1)
	if err != nil || !o.worthTaking() {
		return nil, o, err
	}
	select {
	case o.desk.planning <- struct{}{}:
		defer func(d *desk) { <-d.planning }(o.desk)
	case <-ctx.Done():
		return nil, o, ctx.Err()
	}
	if o, err = l.look(req.Queue, req.Policy, req.MaxRecords); err != nil || !o.worthTaking() {
		return nil, o, err
	}

	*r = reader{l: l, uncommitted: o.policy.Uncommitted}
	c := &takeCommand{Queue: req.Queue, By: l.by, Policy: o.news, Owner: req.Owner, Length: req.Lease, LastAlone: req.Batches}
	want, available := min(req.MaxRecords, max(o.free, 0)), max(o.available, 0)
	switch c.Records = min(want, available); {
	case o.needsKeys:
		c.Learned, err = l.readKeys(req.Queue, r)
	case c.Records == want || !o.canScan():
	case o.policy.ByKey:
		ahead := min(max(2*(want-available), keyedScanRecordsMin)<<min(misses, 6), scanRecordsMax, o.room)
		c.Found, err = r.scan(ctx, &o, scanLimits{records: ahead, most: ahead, bytes: scanBytesMax, keys: true})
		c.Records = min(want, available+c.Found.count())
	default:
		limits := scanLimits{records: min(want-available, o.room), bytes: req.MaxBytes, batches: req.Batches}
		if limits.most = limits.records; req.WholeBatches {
			limits.most = min(o.free-available, o.room, ReceiveRecordsMax-available)
		}
		c.Found, err = r.scan(ctx, &o, limits)
		c.Records = available + c.Found.count()
	}
	if err != nil {
		return nil, o, err
	}

	p := &plan{epoch: o.epoch, frontier: c.Found.To, admits: c.Found.count(), leases: c.Records, done: make(chan struct{})}
	o.desk.tickets++
	p.ticket, c.Ticket = o.desk.tickets, o.desk.tickets
	data, err := shard.Marshal(c)
	if err != nil {
		return nil, o, err
	}
	s, d := l.state, o.desk
	s.mu.Lock()
	d.pending = append(d.pending, p)
	s.mu.Unlock()
	l.log.Self.Propose(ctx, TakeEntry.Code(), data, nil, shard.CompletionFunc(func(reply any, err error) {
		p.taken, _ = reply.(*taken)
		p.err = err
		s.mu.Lock()
		d.pending = slices.DeleteFunc(d.pending, func(other *plan) bool { return other == p })
		if err != nil { // Others have counted on it, and no Flush may follow.
			s.wake()
		}
		s.mu.Unlock()
		close(p.done)
	}))
	return p, o, nil
}

// readKeys reads the keys of some records that were taken up before the queue kept order.
// It reads no more than a scan does, or a request could time out each time before it had proposed any.
func (l *Leader) readKeys(ref Ref, r *reader) (keys []keyAt, err error) {
	var offsets []int64
	if err := l.with(ref, func(q *queue, _ *desk) { offsets = q.withoutKeys(scanRecordsMax) }); err != nil {
		return nil, err
	}
	var last *stored
	room := scanBytesMax
	err = r.each(offsets, true, func(i int, in *stored, rec *record.Record) bool {
		if keys = append(keys, keyAt{Offset: offsets[i], Key: noKey}); rec != nil {
			keys[i].Key = hashKey(rec.Key)
		}
		if in != nil && in != last {
			last, room = in, room-in.Size()
		}
		return room > 0
	})
	return keys, err
}

// scanLimits say where a scan ends: after so many records, or at most records if that finishes a batch.
type scanLimits struct {
	records, most int
	bytes         int
	batches       bool // bytes are those of stored batches
	keys          bool
}

// scan finds the records that follow the frontier.
func (r *reader) scan(ctx context.Context, o *outlook, limits scanLimits) (found, error) {
	f := found{Epoch: o.epoch, From: o.frontier, To: o.frontier}
	for count, bytes := 0, 0; count < limits.records && f.To < o.end; {
		in, err := r.next(f.To, o.end)
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return found{}, err
		}
		if in == nil {
			f.To = o.end
			break
		}
		if limits.batches {
			if bytes += in.Size(); count > 0 && bytes > limits.bytes {
				break
			}
			if in.dense() {
				from := max(f.To, in.BaseOffset())
				f.To = min(in.NextOffset(), from+int64(limits.most-count))
				f.Runs, count = appendSpan(f.Runs, from, f.To), count+int(f.To-from)
				continue
			}
		}
		records, err := r.records(in, f.To)
		if err != nil {
			return found{}, err
		}
		for i := range records {
			rec := &records[i]
			if !limits.batches {
				bytes += sizeOf(rec)
			}
			if count == limits.most || count > 0 && !limits.batches && bytes > limits.bytes {
				return f, nil
			}
			if f.Runs, f.To, count = appendSpan(f.Runs, rec.Offset, rec.Offset+1), rec.Offset+1, count+1; limits.keys {
				f.Keys = append(f.Keys, hashKey(rec.Key))
			}
		}
		f.To = in.NextOffset()
	}
	return f, nil
}
