package source

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
)

const pageBytes = 512 << 10

// Page is some of a partition's committed records.
type Page struct {
	Records []*kgo.Record
	// Next is where to read on. It moves past markers, aborted records and what has been deleted.
	Next int64
	// Start and Stable are the partition's, as they were when it was read.
	Start, Stable int64
	// Bytes is how much was fetched.
	Bytes int
}

// PartitionReader reads one partition from its leader, with no buffering. One goroutine uses it at a time.
type PartitionReader struct {
	source *Source
	topic  Topic // with only this partition's leader kept up to date
	index  int32
	leader int32 // -1 after a failure
}

// Reader returns the reader of a partition of t.
func (s *Source) Reader(t *Topic, partition int32) *PartitionReader {
	return &PartitionReader{source: s, topic: *t, index: partition, leader: t.Partitions[partition].Leader}
}

var decompressor = kgo.DefaultDecompressor()

// Read returns the next records from an offset, and never waits for new ones.
func (r *PartitionReader) Read(ctx context.Context, from int64) (page Page, err error) {
	if r.leader < 0 {
		if err := r.findLeader(ctx); err != nil {
			return page, Explain(err)
		}
	}
	if page, err = r.fetch(ctx, from); errors.Is(err, kerr.OffsetOutOfRange) {
		topics := []Topic{r.topic}
		topics[0].Partitions = slices.Clone(r.topic.Partitions)
		_ = r.source.Offsets(ctx, topics) // Only this partition's failure matters.
		p := topics[0].Partitions[r.index]
		if page, err = (Page{Next: max(from, p.Start), Start: p.Start, Stable: p.Stable}), p.Err; err == nil && p.Start <= from && from < p.Stable {
			err = kerr.OffsetNotAvailable
		}
	}
	if err != nil {
		r.leader = -1
	}
	return page, Explain(err)
}

func (r *PartitionReader) findLeader(ctx context.Context) error {
	req := kmsg.NewPtrMetadataRequest()
	resp, err := req.RequestWith(ctx, r.source.client) // Naming the topic could create it, on an old broker.
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		if text(t.Topic) != r.topic.Name || t.TopicID != r.topic.ID {
			continue
		}
		for _, p := range t.Partitions {
			if p.Partition == r.index && p.Leader >= 0 {
				r.leader = p.Leader
				return nil
			}
		}
		return kerr.LeaderNotAvailable
	}
	return fault.New(fault.SourceUnavailable, "the source no longer lists topic %s", r.topic.Name)
}

func (r *PartitionReader) fetch(ctx context.Context, from int64) (Page, error) {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = r.index, from, pageBytes
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.MaxBytes = 1, pageBytes
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic.Name, TopicID: r.topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	resp, err := req.RequestWith(ctx, r.source.client.Broker(int(r.leader)))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return Page{}, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return Page{}, errors.New("its answer to a fetch lacks the partition")
	}
	answer := &resp.Topics[0].Partitions[0]
	how := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted(), Topic: r.topic.Name, Partition: r.index}
	got, next := kgo.ProcessFetchPartition(how, answer, decompressor, nil)
	return Page{Records: got.Records, Next: next, Start: got.LogStartOffset, Stable: got.LastStableOffset, Bytes: len(answer.RecordBatches)}, got.Err
}
