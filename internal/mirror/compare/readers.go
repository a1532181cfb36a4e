package compare

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// patience outlasts an election or a restart on either side.
const patience = time.Minute

func patiently(ctx context.Context, attempt func() error) error {
	pauses := retry.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}
	for began := time.Now(); ; {
		if err := attempt(); !fault.Retriable(err) || time.Since(began) > patience || pauses.Wait(ctx) != nil {
			return err
		}
	}
}

// localReader reads a partition of the copy from its leader.
type localReader struct {
	b     *broker.Broker
	topic *meta.Topic
	index int32
}

func (l *localReader) ends(ctx context.Context) (ends partition.Ends, err error) {
	err = patiently(ctx, func() error {
		p, err := broker.PartitionOf(l.topic, l.index)
		if err != nil {
			return err
		}
		told, err := l.b.Tell(ctx, p)
		if err == nil {
			ends = *told
		}
		return err
	})
	return ends, err
}

func (l *localReader) read(ctx context.Context, from int64) (p page, err error) {
	for {
		ends, err := l.ends(ctx)
		if err != nil {
			return p, err
		}
		if p = (page{next: max(from, ends.Start), start: ends.Start, end: ends.Stable}); p.next >= p.end {
			return p, nil
		}
		err = patiently(ctx, func() error { return l.fill(ctx, &p) })
		if !errors.Is(err, fault.OffsetOutOfRange) { // Otherwise it was trimmed meanwhile.
			return p, err
		}
	}
}

func (l *localReader) fill(ctx context.Context, p *page) error {
	reader, err := l.b.Select(ctx, l.topic, broker.Selection{Partitions: []int32{l.index}, From: record.AtOffset(p.next), To: record.AtOffset(p.end)})
	if err != nil {
		return err
	}
	for records, err := range reader.Batches(ctx) {
		if err == nil {
			p.records, p.next = slices.Clone(records), records[len(records)-1].Offset+1
		}
		if idHeader(&l.topic.Settings) == "" { // An ID that is made from other fields adds nothing to them.
			for i := range p.records {
				p.records[i].ID = ""
			}
		}
		return err
	}
	p.next = p.end
	return nil
}

func (v *verification) sourceReader(p pair, index int32) func(context.Context, int64) (page, error) {
	reader, stable := v.source.Reader(p.theirs, index), p.theirs.Partitions[index].Stable
	return func(ctx context.Context, from int64) (out page, err error) {
		err = patiently(ctx, func() error {
			got, err := reader.Read(ctx, from)
			switch {
			case err != nil:
				return err
			case got.Next <= from && got.Stable < stable: // A new leader has yet to learn what the last one had committed.
				return fault.New(fault.SourceUnavailable, "the end of partition %d of %s has fallen from %d to %d at the source", index, p.ours.Name, stable, got.Stable)
			case got.Next <= from && from < got.Stable && got.Bytes == 0: // Kafka answers so when a quota holds its client back.
				return fault.New(fault.SourceUnavailable, "the source gives nothing for offset %d of partition %d of %s", from, index, p.ours.Name)
			}
			out = page{records: make([]record.Record, len(got.Records)), next: got.Next, start: got.Start, end: got.Stable}
			for i, r := range got.Records {
				out.records[i] = asRead(r, &p.ours.Settings)
			}
			return v.charge(ctx, got.Bytes)
		})
		return out, err
	}
}

func (v *verification) charge(ctx context.Context, bytes int) error {
	v.update(func(r *Result) { r.Bytes += int64(bytes) })
	for v.limiter != nil && bytes > 0 {
		n := min(bytes, v.limiter.Burst())
		if err := v.limiter.WaitN(ctx, n); err != nil {
			return err
		}
		bytes -= n
	}
	return nil
}

// asRead returns a record as our own reads give it: without the headers that hold its ID and its nanoseconds.
func asRead(r *kgo.Record, s *settings.Topic) record.Record {
	const appendTime, nanosDigits = 1, 6
	out := record.Record{Offset: r.Offset, Time: r.Timestamp, Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		if h.Key == batch.NanosHeader && len(h.Value) <= nanosDigits {
			if nanos, err := strconv.ParseUint(string(h.Value), 10, 32); err == nil {
				if r.Attrs.TimestampType() != appendTime {
					out.Time = r.Timestamp.Add(time.Duration(nanos))
				}
				continue
			}
		}
		if name := idHeader(s); name != "" && h.Key == name {
			out.ID = string(h.Value)
		} else {
			out.Headers = append(out.Headers, record.Header(h))
		}
	}
	return out
}

// idHeader returns the header that our reads move into a record's ID, or "".
func idHeader(s *settings.Topic) string {
	if s.DedupWindowMs == 0 {
		return ""
	}
	return s.DedupHeader
}
