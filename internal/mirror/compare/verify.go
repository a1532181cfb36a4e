package compare

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/mirror/source"
	"github.com/oncelog/oncelog/internal/security/acl"
)

const (
	// DifferencesMax is how many differences a Result names.
	DifferencesMax = 20
	// partitionsAtOnce bounds the partitions under comparison, and so the memory.
	partitionsAtOnce = 4
	reportEvery      = 500 * time.Millisecond
)

// Result is how far a comparison has got, and what it has found.
type Result struct {
	Topics int
	// Offsets is how many are to be compared, and Passed how many have been.
	Offsets, Passed int64
	// Records counts those that both sides have, and Bytes what was fetched from the source.
	Records, Bytes int64
	// These count the source's offsets that were left out.
	NotYetCopied, DeletedHere int64

	DifferenceCount int64
	// Differences are the first, in order of topic, partition and offset.
	Differences []Difference
}

// Difference is a place where the copy is not what the source has. Partition and Offset are -1 for a whole topic.
type Difference struct {
	Topic     string
	Partition int32
	Offset    int64
	Problem   string
}

// verification is one run of Verify.
type verification struct {
	b       *broker.Broker
	source  *source.Source
	limiter *rate.Limiter // nil without a throttle

	mu     sync.Mutex
	result Result
}

// Verify compares the committed records that a mirror had copied when it was called with the source's. topics is
// a pattern, or empty for all that are not promoted. It keeps to the mirror's throttle, and calls report as it goes.
func Verify(ctx context.Context, b *broker.Broker, name, topics string, report func(Result) error) (Result, error) {
	m, err := b.MirrorDefinition(ctx, name)
	if err != nil {
		return Result{}, err
	}
	if m.Finished {
		return Result{}, fault.New(fault.PolicyViolation, "mirror %q has been promoted, so it no longer has a source to compare with", name)
	}
	wanted, err := source.Select(topics)
	if err != nil {
		return Result{}, err
	}
	src, mirrored, err := open(m)
	if err != nil {
		return Result{}, err
	}
	defer src.Close()
	ctx, stop := b.WhileAllowed(ctx, acl.Alter, acl.Cluster)
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	v := &verification{b: b, source: src}
	if m.BytesPerSecond > 0 {
		v.limiter = rate.NewLimiter(rate.Limit(m.BytesPerSecond), int(min(m.BytesPerSecond, 1<<30)))
	}
	ended := make(chan error, 1)
	go func() { ended <- v.run(acl.Trusted(ctx), m, mirrored, wanted) }()
	ticks := time.NewTicker(reportEvery)
	defer ticks.Stop()
	for {
		select {
		case err := <-ended:
			return v.result, cmp.Or(context.Cause(ctx), err)
		case <-ticks.C:
			var sofar Result
			v.update(func(r *Result) { sofar = *r })
			sofar.Differences = nil
			if err := report(sofar); err != nil {
				cancel(err)
			}
		}
	}
}

func (v *verification) update(change func(*Result)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change(&v.result)
}

func (v *verification) differ(d Difference) {
	v.update(func(r *Result) {
		r.DifferenceCount++
		i, _ := slices.BinarySearchFunc(r.Differences, d, func(a, b Difference) int {
			return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
		})
		r.Differences = slices.Insert(r.Differences, i, d)
		r.Differences = r.Differences[:min(len(r.Differences), DifferencesMax)]
	})
}

// pair is a topic that both sides have. copied holds how far each local partition had got.
type pair struct {
	theirs *source.Topic
	ours   *meta.Topic
	copied []broker.MirrorPartition
}

func (v *verification) run(ctx context.Context, m *meta.Mirror, mirrored, wanted source.Selector) error {
	// Our ends are taken before the source's, so that a sound source has all that lies below them.
	status, err := v.b.MirrorStatus(ctx, m.Name)
	if err != nil {
		return err
	}
	listing, err := v.source.Topics(ctx, mirrored)
	if err != nil {
		return err
	}
	if listing.ClusterID != m.Cluster {
		return fault.New(fault.SourceRefused, "the mirror's brokers are now of cluster %.100q, and it copies cluster %.100q", listing.ClusterID, m.Cluster)
	}
	topics := slices.DeleteFunc(listing.Topics, func(t source.Topic) bool {
		_, promoted := slices.BinarySearch(m.Promoted, t.Name)
		return promoted || !wanted.Has(t.Name)
	})
	if err := patiently(ctx, func() error { return v.source.Offsets(ctx, topics) }); err != nil {
		return err
	}
	pairs := v.match(m, status, topics, wanted)
	if v.result.Topics == 0 {
		return fault.New(fault.NotFound, "mirror %q has no topic to compare; a pattern must match whole names, and promoted topics are left out", m.Name)
	}
	var checks []func(context.Context) error
	for _, p := range pairs {
		for index := range p.theirs.Partitions {
			check, err := v.prepare(ctx, p, int32(index))
			if err != nil {
				return err
			}
			checks = append(checks, check)
		}
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(partitionsAtOnce)
	for _, check := range checks {
		workers.Go(func() error { return check(ctx) })
	}
	return workers.Wait()
}

// match returns the topics that can be compared, and reports the others.
func (v *verification) match(m *meta.Mirror, status *broker.MirrorStatus, topics []source.Topic, wanted source.Selector) (pairs []pair) {
	view, states := v.b.View(), map[string]broker.MirrorTopic{}
	for _, t := range status.Topics {
		states[t.Name] = t
	}
	note := func(topic, problem string) {
		if v.update(func(r *Result) { r.Topics++ }); problem != "" {
			v.differ(Difference{Topic: topic, Partition: -1, Offset: -1, Problem: problem})
		}
	}
	for i, theirs := range topics {
		ours, state := view.Topics.Get(theirs.Name), states[theirs.Name]
		delete(states, theirs.Name)
		switch {
		case theirs.Err != nil:
			note(theirs.Name, theirs.Err.Error())
		case ours == nil || ours.Mirrored == nil || ours.Mirrored.Mirror != m.Ref() || len(state.Partitions) == 0:
			note(theirs.Name, "it has not been copied: "+cmp.Or(state.Cause, "the mirror has yet to see it"))
		case ours.Mirrored.Source != theirs.ID && ours.Mirrored.Source != meta.UUID{}:
			note(theirs.Name, meta.MadeAnew)
		case len(state.Partitions) != len(theirs.Partitions):
			note(theirs.Name, fmt.Sprintf("the source has %d partitions, and the copy %d", len(theirs.Partitions), len(state.Partitions)))
		default:
			problem := ""
			if state.State == broker.MirrorStopped { // What it has may be right, but the rest will never come.
				problem = "its copying has stopped: " + state.Cause
			}
			note(theirs.Name, problem)
			pairs = append(pairs, pair{&topics[i], ours, state.Partitions})
		}
	}
	for name, state := range states {
		if wanted.Has(name) && len(state.Partitions) > 0 {
			note(name, "the source no longer shows it")
		}
	}
	return pairs
}

// prepare counts a partition's offsets, and returns the function that compares them.
func (v *verification) prepare(ctx context.Context, p pair, index int32) (func(context.Context) error, error) {
	ours := &localReader{b: v.b, topic: p.ours, index: index}
	ends, err := ours.ends(ctx)
	if err != nil {
		return nil, err
	}
	theirs := p.theirs.Partitions[index]
	// A partition that did not answer for the status is taken as it is now.
	to := cmp.Or(p.copied[index].Next, min(ends.Next, theirs.Stable))
	from := min(max(theirs.Start, ends.Start), to)
	v.update(func(r *Result) {
		r.Offsets += to - from
		r.NotYetCopied += max(theirs.Stable-max(to, theirs.Start), 0)
		r.DeletedHere += max(min(ends.Deleted, to)-theirs.Start, 0)
	})
	if to > theirs.End {
		v.differ(Difference{p.ours.Name, index, theirs.End, fmt.Sprintf("the source ends here, and the copy goes on to offset %d", to)})
	}
	return func(ctx context.Context) error {
		own := &p.ours.Settings
		at, records := from, int64(0)
		flush := func(offset int64) {
			v.update(func(r *Result) { r.Passed, r.Records = r.Passed+offset-at, r.Records+records })
			at, records = offset, 0
		}
		c := partitionCheck{
			theirs:    side{read: v.sourceReader(p, index)},
			ours:      side{read: ours.read},
			compacted: own.Compact, doubtsMax: doubtsMax,
			// A record's time may be ahead of the time at which it was stored.
			tombstonesUntil: time.Now().Add(settings.Millis(own.TimestampAfterMaxMs) - settings.Millis(own.DeleteRetentionMs)),
			differ:          func(offset int64, problem string) { v.differ(Difference{p.ours.Name, index, offset, problem}) },
			passed: func(offset int64, both bool) {
				const flushEvery = 256
				if both {
					records++
				}
				if offset-at >= flushEvery {
					flush(offset)
				}
			},
		}
		err := c.run(ctx, from, to)
		flush(to)
		return err
	}, nil
}
