package partition

import (
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// appending is one append on its way through Apply.
type appending struct {
	appendCommand
	e     *shard.Entry
	s     *scratch
	first batch.Batch // Every batch names the same producer.
	txn   *openTxn
	reply *AppendReply
	// newest is the greatest time once the append is stored, where times must ascend.
	newest batch.Time
	// lost is the producer's memory of the batch, if it was stored before and has been lost.
	lost   *sentBatch
	stored bool
}

// sequenced reports whether an idempotent Kafka producer sent the append.
func (a *appending) sequenced() bool { return !a.has(flagNative) && a.first.ProducerID() >= 0 }

func (p *Partition) applyAppend(e *shard.Entry) (any, error) {
	a := appending{e: e, s: getScratch(), newest: p.state.Newest}
	defer a.s.release()
	if err := a.DecodeCompact(e.Data); err != nil {
		return nil, fmt.Errorf("decode entry %d of %s: %w", e.Index, p, err)
	}
	a.first = a.batches
	if a.grant == nil {
		return p.decideAppend(&a)
	}
	p.claims.Retire(a.grant.Retired)
	reply, err := p.decideAppend(&a)
	if a.stored && p.state.Config.dedups() {
		p.claims.Stored(a.grant, a.txn.name())
	} else {
		p.claims.NotStored(a.grant)
	}
	return reply, err
}

func (p *Partition) decideAppend(a *appending) (any, error) {
	e, c := a.e, p.state.Config
	if c == nil {
		return p.errUnconfigured(), nil
	}
	if reply, refusal := p.findRetry(a); refusal != nil {
		return refusal, nil
	} else if reply != nil {
		reply.Start = p.state.Ends.Start
		return reply, nil
	}
	if refusal := p.checkAppend(a); refusal != nil {
		return refusal, nil
	}

	duplicates, refusal, err := p.findDuplicates(&a.ids, a.txn, a.s)
	if err != nil {
		return nil, err
	}
	if refusal != nil {
		if a.sequenced() && a.lost == nil {
			// The producer will send this batch again, and its next ones must not overtake it.
			p.useProducer(a.first.ProducerID(), a.first.ProducerEpoch(), e.Clock).NextSequence = a.first.BaseSequence()
		}
		return refusal, nil
	}
	if a.grant != nil {
		duplicates = a.grant.Duplicates
	}
	a.reply = &AppendReply{Base: p.state.Ends.Next, Count: a.count, Duplicates: duplicates, AppendTime: -1, Start: p.state.Ends.Start}
	switch s := &c.Settings; {
	case s.LogAppendTime && s.AscendingTime:
		a.reply.AppendTime = max(wallMillis(e), a.newest.Millis)
	case s.LogAppendTime:
		a.reply.AppendTime = wallMillis(e)
	case s.AscendingTime:
		if a.newest, refusal = p.checkOrder(a.batches, duplicates); refusal != nil {
			return refusal, nil
		}
	}
	if err := p.storeBatches(a); err != nil {
		return nil, err
	}
	a.stored = true
	return a.reply, p.accept(a)
}

// findRetry returns the answer that the append got before, if it is a repeat.
func (p *Partition) findRetry(a *appending) (*AppendReply, error) {
	if a.session.ID != 0 {
		return p.sessions.get(a.session.ID).retryOf(a.session.Sequence, a.count)
	}
	if a.sequenced() {
		if b := p.producers.get(a.first.ProducerID()).retryOf(a.first.ProducerEpoch(), a.first.BaseSequence(), a.count); b != nil {
			if b.Base != lostBase {
				return &AppendReply{Base: b.Base, Count: b.Count, AppendTime: b.AppendTime}, nil
			}
			a.lost = b
		}
	}
	return nil, nil
}

// checkAppend returns the refusal, if any, that does not depend on which records are new.
func (p *Partition) checkAppend(a *appending) (refusal error) {
	if id, epoch := a.first.ProducerID(), a.first.ProducerEpoch(); id >= 0 {
		pr := p.producers.get(id)
		if refusal = pr.checkEpoch(id, epoch); refusal != nil {
			return refusal
		}
		if a.txn, refusal = p.txnOf(a.first, a.txnNumber); refusal != nil {
			return refusal
		}
		if a.sequenced() && a.lost == nil {
			if refusal = pr.checkSequence(id, epoch, a.first.BaseSequence()); refusal != nil {
				return refusal
			}
			if refusal = p.checkFirstBatch(a, pr); refusal != nil {
				return refusal
			}
		}
		if refusal = p.checkRoomForProducer(a.e, pr); refusal != nil {
			return refusal
		}
	}
	if refusal = p.checkRoomForSession(a.e, a.session.ID); refusal != nil {
		return refusal
	}
	if refusal = p.checkWriter(a.writer, a.e.Clock); refusal != nil {
		return refusal
	}
	if st := &p.state; a.has(flagExpect) && (a.expect < st.DataEnd || a.expect > st.Ends.Next) {
		return fault.New(fault.OffsetConflict, "the append expected %s to end at offset %d, but it ends at %d", p, a.expect, st.Ends.High)
	}
	if refusal = p.checkQuota(); refusal != nil {
		return refusal
	}
	if a.grant != nil {
		if refusal = p.checkGrant(a); refusal != nil {
			return refusal
		}
	}
	if a.version != p.state.Config.Version {
		return p.recheck(a)
	}
	return nil
}

// recheck finds the IDs again, for an append that a change of settings has overtaken.
func (p *Partition) recheck(a *appending) (refusal error) {
	k := &a.s.collector
	if refusal = p.collectAgain(k, p.state.Config, &a.appendCommand, a.idCount(), a.e.Rules); refusal == nil && a.grant == nil {
		a.ids = k.list()
	}
	return refusal
}

// collectAgain finds the IDs of an append that had idCount of them under other settings than c.
func (p *Partition) collectAgain(k *collector, c *Config, cmd *appendCommand, idCount int, rules uint16) (refusal error) {
	k.reset(c, &p.env.Spec, cmd.has(flagNative))
	k.firstRules, k.keepRepeats = rules < shard.Rules2, cmd.has(flagKeepRepeats)
	if refusal = eachRecord(cmd.batches, k.visit); refusal != nil {
		return refusal
	}
	if cmd.has(flagNamedIDs) && k.ids.prints.Len() < idCount {
		return fault.New(fault.InvalidRecord, "the deduplication settings of topic %q changed during the append, so its IDs would not have been checked", p.env.Spec.Name)
	}
	return nil
}

// checkOrder returns the newest time after an append, unless a record goes back in time.
// A duplicate may, since it is not stored.
func (p *Partition) checkOrder(batches []byte, duplicates []int32) (batch.Time, error) {
	newest, index := p.state.Newest, int32(-1)
	refusal := eachRecord(batches, func(r *batch.Record) error {
		switch index++; {
		case len(duplicates) > 0 && duplicates[0] == index:
			duplicates = duplicates[1:]
		case r.Time.Before(newest):
			return fault.New(fault.InvalidTimestamp, "record %d: its time %s is before %s, and message.timestamp.order of %s is ascending",
				index, formatTime(r.Time), formatTime(newest), p)
		default:
			newest = r.Time
		}
		return nil
	})
	return newest, refusal
}

// storeBatches gives the append its offsets, and stores what is not a duplicate.
func (p *Partition) storeBatches(a *appending) error {
	st := &p.state
	native, duplicates, index := a.has(flagNative), a.reply.Duplicates, int32(0)
	for b := range batch.All(a.batches) {
		sent, cut := b.Count(), 0
		for cut < len(duplicates) && duplicates[cut] < index+sent {
			cut++
		}
		b, err := a.s.rewrite(b, duplicates[:cut], index, native, a.reply.AppendTime)
		if err != nil {
			return err
		}
		if b != nil {
			if a.txn != nil && a.txn.First < 0 {
				a.txn.First, a.txn.HighBefore = st.Ends.Next, st.Ends.High
				p.writing = append(p.writing, a.txn)
			}
			if err := p.store(a.e, b); err != nil {
				return err
			}
			st.DataEnd, a.newest = st.Ends.High, later(a.newest, batch.Time{Millis: b.MaxTimestamp()})
			p.counted.BytesIn += int64(len(b))
		}
		st.Ends.Next += int64(sent)
		switch {
		case native:
			st.Ends.Next -= int64(cut)
		case cut > 0:
			st.DenseFrom = st.Ends.Next
		}
		duplicates, index = duplicates[cut:], index+sent
	}
	st.Newest = a.newest
	p.settle()
	return nil
}

// rewrite returns b as it is to be stored, or nil if nothing of it is. The duplicates count
// from first. b itself belongs to the entry, and is left alone.
func (s *scratch) rewrite(b batch.Batch, duplicates []int32, first int32, dense bool, appendTime int64) (_ batch.Batch, err error) {
	switch {
	case len(duplicates) == int(b.Count()):
		return nil, nil
	case len(duplicates) > 0:
		filter := batch.Filter
		if dense {
			filter = batch.FilterDense
		}
		left := duplicates
		s.body, err = filter(s.body, b, func(r *batch.Record) bool {
			if len(left) > 0 && left[0] == first+int32(r.Index) {
				left = left[1:]
				return false
			}
			return true
		})
	case appendTime >= 0:
		s.body = append(s.body[:0], b...)
	default:
		return b, nil
	}
	if err == nil && appendTime >= 0 {
		batch.Batch(s.body).SetLogAppendTime(appendTime)
	}
	return s.body, err
}

// store puts a batch at the next offset, which the caller then moves on.
func (p *Partition) store(e *shard.Entry, b batch.Batch) error {
	st := &p.state
	if err := p.log.Append(b, st.Ends.Next, st.Epoch, e.Wall); err != nil {
		return err
	}
	st.Epochs = st.Epochs.add(st.Epoch, st.Ends.Next)
	st.Ends.High = st.Ends.Next + int64(b.LastOffsetDelta()) + 1
	return nil
}

// accept records what follows from a stored append.
func (p *Partition) accept(a *appending) error {
	now := a.e.Clock
	if id := a.first.ProducerID(); id >= 0 {
		pr := p.useProducer(id, a.first.ProducerEpoch(), now)
		if pr.LastTimestamp = a.reply.AppendTime; pr.LastTimestamp < 0 {
			pr.LastTimestamp = a.first.MaxTimestamp()
		}
		if a.lost != nil {
			a.lost.Base, a.lost.AppendTime = a.reply.Base, a.reply.AppendTime
		} else if a.sequenced() {
			pr.accept(sentBatch{Sequence: a.first.BaseSequence(), Count: a.count, Base: a.reply.Base, AppendTime: a.reply.AppendTime})
		}
	}
	if a.session.ID != 0 {
		p.sessions.use(a.session.ID, now, session{}).accept(a.session.Sequence, a.reply)
	}
	p.wroteAs(a.writer, now)
	if !p.state.Config.claims() { // The partition has its own records' IDs, however old the copy was.
		p.state.Recovered = false
	}

	duplicates := int64(len(a.reply.Duplicates))
	p.counted.RecordsIn += int64(a.count) - duplicates
	p.counted.Duplicates += duplicates
	if p.state.Config.dedups() {
		without := int64(a.count) - int64(a.idCount())
		if p.counted.RecordsWithoutID += without; a.e.Rules >= shard.Rules2 {
			p.state.WithoutID += without
		}
	}
	return p.rememberIDs(a.ids.prints, a.s.verdicts, a.txn, now)
}
