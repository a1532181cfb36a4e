package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

const (
	// letterInterval is how often a node looks for dead records to copy, while any queue has a dead-letter topic.
	letterInterval = 250 * time.Millisecond
	// letterTurn is how long one partition's copying may keep the others waiting.
	letterTurn = time.Second
	// letterPauseMax is the longest pause after a failure. Any change of the metadata ends it.
	letterPauseMax = 30 * time.Second
	// setterSeparator is between the user and the host in settings.DeadLetterSetter.
	setterSeparator = " from "
)

// courier copies one queue's dead records from one partition that this node leads.
type courier struct {
	from node.LocalPartition
	ref  queue.Ref

	next     int64 // where the pass under way goes on
	refusal  error // of a record in that pass
	pause    time.Duration
	resume   time.Time
	failedAt uint64 // the index of the View
}

type courierKey struct {
	partition Partition
	ref       queue.Ref
}

// copyDeadLetters runs until the node closes.
func (b *txnOps) copyDeadLetters() {
	var couriers map[courierKey]*courier
	for {
		v := b.View()
		var tick <-chan time.Time
		if hasDeadLetterTopics(v) {
			var due []*courier
			couriers, due = b.dueCouriers(v, couriers)
			_ = fanout.Each(b.life, due, func(ctx context.Context, _ int, c *courier) error {
				b.runCourier(ctx, v, c)
				return nil
			})
			tick = time.After(letterInterval)
			if slices.ContainsFunc(due, func(c *courier) bool { return c.next > 0 }) {
				tick = time.After(0)
			}
		}
		select {
		case <-tick:
		case <-v.Superseded():
		case <-b.life.Done():
			return
		}
	}
}

func hasDeadLetterTopics(v *meta.View) bool {
	for _, values := range v.GroupSettings {
		if values[settings.DeadLetterTopic] != "" {
			return true
		}
	}
	return false
}

// dueCouriers returns the couriers that have work, and those of them that are not pausing.
func (b *txnOps) dueCouriers(v *meta.View, old map[courierKey]*courier) (all map[courierKey]*courier, due []*courier) {
	all = map[courierKey]*courier{}
	for _, p := range b.node.LocalPartitions() {
		for _, ref := range p.Machine.QueuesWithDueLetters() {
			if v.GroupSettings[ref.Name][settings.DeadLetterTopic] == "" {
				continue
			}
			key := courierKey{p.Partition, ref}
			c := old[key]
			if c == nil {
				c = &courier{ref: ref}
			}
			if c.from, all[key] = p, c; c.failedAt != v.Index || time.Until(c.resume) <= 0 {
				due = append(due, c)
			}
		}
	}
	return all, due
}

// runCourier goes on with a pass over the dead records, and at its end tells the partition how it went.
func (b *txnOps) runCourier(ctx context.Context, v *meta.View, c *courier) {
	var err error
	for began := time.Now(); err == nil && c.next >= 0; err = b.copyPage(ctx, c) {
		if time.Since(began) > letterTurn {
			return
		}
	}
	err = cmp.Or(err, c.refusal)
	c.next, c.refusal = 0, nil
	if err == nil || errors.Is(err, fault.LeaseLost) || errors.Is(err, fault.UnknownQueue) { // The last two: an operator came first.
		c.pause = 0
		c.from.Machine.NoteCopyFailure(c.ref, "")
		return
	}
	if c.pause == 0 && ctx.Err() == nil {
		b.node.Log().Warn("dead records are not being copied to their dead-letter topic", "queue", c.ref.Name, "partition", c.from.String(), "error", err)
	}
	c.pause = min(max(2*c.pause, letterInterval), letterPauseMax)
	c.resume, c.failedAt = time.Now().Add(c.pause), v.Index
	c.from.Machine.NoteCopyFailure(c.ref, err.Error())
}

// copyPage appends some dead letters and marks their records as copied, in one transaction.
// It passes over a record that the topic would refuse, so that one does not hold up the rest.
func (b *txnOps) copyPage(ctx context.Context, c *courier) error {
	source := c.from.Partition
	page, err := queue.ListDead.Call(ctx, b.driver, source.Shard, &queue.ListDeadRequest{Queue: c.ref, From: c.next, Due: true})
	if err != nil {
		return err
	}
	if c.next = page.Next; len(page.Dead) == 0 {
		return nil
	}
	// The settings and rights that count are those in force since these records died.
	v, err := b.FreshView(ctx)
	if err != nil {
		return err
	}
	s := b.queueSettings(v, c.ref.Name, false)
	t, err := b.deadLetterTopic(ctx, v, c.ref.Name, source.Topic, s)
	if err != nil {
		return err
	}
	w := &txnWrite{partition: PartitionsOf(t)[int(source.Index)%len(t.Partitions)], request: partition.AppendRequest{KeepRepeats: true}}
	config := node.PartitionConfig(v, t)
	takes := config.WithoutDedup()
	var deaths []queue.Death
	for _, d := range page.Dead {
		letter := deadLetter(c.ref.Name, source, &d, s.DeadLetterCopy)
		if err := takes.CheckRecord(t.Name, w.partition.Index, &letter); err != nil {
			c.refusal = fmt.Errorf("dead-letter topic %q refuses the record at offset %d of %s: %w", t.Name, d.Death.Offset, source, err)
			continue
		}
		deaths, w.request.Records, w.results = append(deaths, d.Death), append(w.request.Records, letter), append(w.results, new(record.Result))
	}
	if len(deaths) == 0 {
		return nil
	}
	copied := txnStage{source, func(ctx context.Context, in queue.Txn) error {
		_, err := queue.Copied.Call(ctx, b.router, source.Shard, &queue.CopiedRequest{Queue: c.ref, Txn: in, Deaths: deaths})
		return err
	}}
	if err := b.transact(ctx, nil, txnPlan{writes: []*txnWrite{w}, stages: []txnStage{copied}}); err != nil {
		return fmt.Errorf("append to dead-letter topic %q: %w", t.Name, err)
	}
	return nil
}

// deadLetterTopic returns a queue's dead-letter topic, if Kafka's rules allow it to be one
// and whoever chose it could have copied the records there by hand.
func (b *txnOps) deadLetterTopic(ctx context.Context, v *meta.View, name, source string, s settings.Share) (*meta.Topic, error) {
	to, own := s.DeadLetterTopic, v.GroupSettings[name]
	if to == source {
		return nil, fault.New(fault.InvalidSetting, "topic %q cannot take its own dead letters, since they would be given out and die without end", to)
	}
	reads := acl.Describe
	if s.DeadLetterCopy {
		reads = acl.Read
	}
	if err := cmp.Or(b.Settings().CheckDeadLetterName(to), b.setterMay(v, own, reads, acl.Topic(source)), b.setterMay(v, own, acl.Write, acl.Topic(to))); err != nil {
		return nil, err
	}
	switch t := v.Topics.Get(to); {
	case t != nil && t.Settings.DeadLetters:
		return t, nil
	case t != nil:
		return nil, fault.New(fault.InvalidSetting, "topic %q takes no dead letters until it has %s=true", to, settings.DeadLetterEnable)
	case !b.Settings().DeadLetterAutoCreate:
		return nil, fault.New(fault.UnknownTopic, "dead-letter topic %.250q does not exist; create it with %s=true", to, settings.DeadLetterEnable)
	}
	if err := b.setterMay(v, own, acl.Create, acl.Topic(to)); err != nil && b.setterMay(v, own, acl.Create, acl.Cluster) != nil {
		return nil, err
	}
	t, _, err := b.CreateTopic(ctx, NewTopic{Name: to, Partitions: Default, Replicas: Default,
		Settings: settings.Values{settings.DeadLetterEnable: "true", "message.timestamp.type": "CreateTime"}})
	return t, err
}

// setterMay checks a right of the user who last changed a queue's dead-letter settings.
func (b *core) setterMay(v *meta.View, own settings.Values, op acl.Operation, on acl.Resource) error {
	setter := own[settings.DeadLetterSetter]
	if setter == "" {
		return nil
	}
	p := &acl.Principal{User: setter}
	if i := strings.LastIndex(setter, setterSeparator); i >= 0 {
		p.User, p.Host = setter[:i], setter[i+len(setterSeparator):]
	}
	if u := v.Users[p.User]; !b.cfg.Auth || u != nil && u.Admin || v.ACLs.Allow(p, op, on) {
		return nil
	}
	return fmt.Errorf("dead letters are copied with the rights of whoever set errors.deadletterqueue.*: %w", acl.Denied(p, op, on))
}

// signDeadLetters returns a queue's changes, with the caller noted if they touch its dead-letter settings.
// It refuses a dead-letter topic that the caller may not write to.
func (b *core) signDeadLetters(ctx context.Context, changes []meta.Change) ([]meta.Change, error) {
	touched := false
	for _, c := range changes {
		touched = touched || strings.HasPrefix(c.Name, "errors.deadletterqueue.")
		if topic := strings.TrimSpace(c.Value); c.Name == settings.DeadLetterTopic && c.Op == meta.Set && topic != "" {
			if err := b.Authorize(ctx, acl.Write, acl.Topic(topic)); err != nil {
				return nil, err
			}
		}
	}
	p, _, err := b.caller(ctx)
	switch {
	case err != nil || !touched:
		return changes, err
	case p == nil:
		return append(changes, meta.Change{Name: settings.DeadLetterSetter, Op: meta.Unset}), nil
	}
	return append(changes, meta.Change{Name: settings.DeadLetterSetter, Op: meta.Set, Value: p.User + setterSeparator + p.Host}), nil
}

// deadLetter returns the record that stands for a dead one, with Kafka's headers.
func deadLetter(name string, source Partition, d *queue.Dead, withRecord bool) record.Record {
	message := "Offset delivery count exceeded the threshold."
	if d.Cause == queue.Rejected {
		message = "Offset rejected by client."
	}
	header := func(key, value string) record.Header {
		return record.Header{Key: "__dlq.errors." + key, Value: []byte(value)}
	}
	letter := record.Record{Headers: []record.Header{
		header("topic", source.Topic),
		header("partition", strconv.Itoa(int(source.Index))),
		header("offset", strconv.FormatInt(d.Death.Offset, 10)),
		header("group", name),
		header("delivery.count", strconv.Itoa(int(d.Attempts))),
		header("message", message),
	}}
	if withRecord {
		letter.Key, letter.Value = d.Record.Key, d.Record.Value
	}
	return letter
}
