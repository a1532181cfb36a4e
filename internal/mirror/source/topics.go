package source

import (
	"cmp"
	"context"
	"iter"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
)

// internalTopics are those in which Kafka keeps its own state. It does not mark them all.
var internalTopics = []string{"__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata", "__remote_log_metadata"}

const patternBytesMax = 64 << 10

// Selector chooses topics by name. The zero Selector has all but Kafka's internal ones, which none has.
type Selector struct {
	pattern *regexp.Regexp
}

// Select returns the Selector of the topics whose whole name matches pattern, or of all if that is empty.
func Select(pattern string) (Selector, error) {
	if pattern == "" {
		return Selector{}, nil
	}
	if len(pattern) > patternBytesMax {
		return Selector{}, fault.New(fault.InvalidRequest, "the pattern of topics is %d bytes, over the limit of %d", len(pattern), patternBytesMax)
	}
	re, err := regexp.Compile(pattern)
	if err != nil {
		return Selector{}, fault.New(fault.InvalidRequest, "the topics must be a regular expression, such as 'orders|payments-.*': %.300s", err.Error())
	}
	re.Longest()
	return Selector{re}, nil
}

// Has reports whether a topic is chosen.
func (s Selector) Has(name string) bool {
	return !slices.Contains(internalTopics, name) && (s.pattern == nil || s.pattern.FindString(name) == name)
}

// Listing is the chosen topics that the source's user may see, in order of name.
type Listing struct {
	ClusterID string
	Topics    []Topic
}

// Topic is a topic of the source.
type Topic struct {
	Name string
	// ID is zero before Kafka 2.8.
	ID         [16]byte
	Replicas   int
	Partitions []Partition
	Settings   settings.Values
	// Err says why the topic cannot be copied at present.
	Err error
}

// Partition is a partition of the source. Offsets and Bytes are -1 until they are known.
type Partition struct {
	Leader, Epoch int32
	// Stable is the last stable offset, and End the high watermark.
	Start, Stable, End int64
	Bytes              int64
	// Err says why its offsets are not known.
	Err error
}

// Topics lists the topics, without their offsets, sizes or settings.
func (s *Source) Topics(ctx context.Context, chosen Selector) (Listing, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.IncludeTopicAuthorizedOperations = true
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return Listing{}, Explain(err)
	}
	listing := Listing{ClusterID: text(resp.ClusterID)}
	for _, t := range resp.Topics {
		if name := text(t.Topic); name != "" && !t.IsInternal && chosen.Has(name) {
			listing.Topics = append(listing.Topics, topicOf(t))
		}
	}
	slices.SortFunc(listing.Topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	return listing, nil
}

func text(p *string) string {
	if p == nil {
		return ""
	}
	return *p
}

func topicOf(t kmsg.MetadataResponseTopic) Topic {
	out := Topic{Name: *t.Topic, ID: t.TopicID, Err: Explain(kerr.ErrorForCode(t.ErrorCode)), Partitions: make([]Partition, len(t.Partitions))}
	if rights := t.AuthorizedOperations; rights > 0 && rights&(1<<kmsg.ACLOperationRead|1<<kmsg.ACLOperationAll) == 0 {
		out.Err = fault.New(fault.SourceRefused, "the source's user lacks the right to read the topic")
	}
	slices.SortFunc(t.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return cmp.Compare(a.Partition, b.Partition) })
	for i, p := range t.Partitions {
		out.Partitions[i] = Partition{Leader: p.Leader, Epoch: p.LeaderEpoch, Start: -1, Stable: -1, End: -1, Bytes: -1}
		out.Replicas = max(out.Replicas, len(p.Replicas))
		if int(p.Partition) != i {
			out.Err = fault.New(fault.SourceUnavailable, "the source does not list partition %d", i)
		}
	}
	return out
}

// byName finds the topics that answers name.
type byName map[string]*Topic

func (ts byName) partition(topic string, index int32) *Partition {
	if t := ts[topic]; t != nil && index >= 0 && int(index) < len(t.Partitions) {
		return &t.Partitions[index]
	}
	return nil
}

// inRequests divides the topics that have no error into lots that fit a request of 1 MiB.
func inRequests(topics []Topic) iter.Seq[byName] {
	const topicsMax, partitionsMax = 500, 20_000
	return func(yield func(byName) bool) {
		lot, partitions := byName{}, 0
		for i := range topics {
			if t := &topics[i]; t.Err == nil {
				lot[t.Name], partitions = t, partitions+len(t.Partitions)
			}
			if len(lot) >= topicsMax || partitions >= partitionsMax || i == len(topics)-1 && len(lot) > 0 {
				if !yield(lot) {
					return
				}
				lot, partitions = byName{}, 0
			}
		}
	}
}

// Offsets fills in each partition's Start, Stable and End, read in that order, or else its Err. It returns the first such Err.
func (s *Source) Offsets(ctx context.Context, topics []Topic) (first error) {
	const earliest, latest, committed = -2, -1, 1
	for lot := range inRequests(topics) {
		for _, t := range lot {
			for i := range t.Partitions {
				p := &t.Partitions[i]
				p.Start, p.Stable, p.End, p.Err = -1, -1, -1, nil
			}
		}
		first = cmp.Or(first,
			s.listOffsets(ctx, lot, earliest, 0, func(p *Partition) *int64 { return &p.Start }),
			s.listOffsets(ctx, lot, latest, committed, func(p *Partition) *int64 { return &p.Stable }),
			s.listOffsets(ctx, lot, latest, 0, func(p *Partition) *int64 { return &p.End }))
	}
	return first
}

func (s *Source) listOffsets(ctx context.Context, lot byName, at int64, isolation int8, field func(*Partition) *int64) (first error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = isolation
	for name, t := range lot {
		wanted := kmsg.ListOffsetsRequestTopic{Topic: name}
		for i := range t.Partitions {
			if t.Partitions[i].Err == nil {
				p := kmsg.NewListOffsetsRequestTopicPartition()
				p.Partition, p.Timestamp = int32(i), at
				wanted.Partitions = append(wanted.Partitions, p)
			}
		}
		if len(wanted.Partitions) > 0 {
			req.Topics = append(req.Topics, wanted)
		}
	}
	if len(req.Topics) == 0 {
		return nil
	}
	failure := ask(ctx, s, req, func(resp *kmsg.ListOffsetsResponse) error {
		for _, t := range resp.Topics {
			for _, answer := range t.Partitions {
				if p := lot.partition(t.Topic, answer.Partition); p != nil {
					if p.Err = Explain(kerr.ErrorForCode(answer.ErrorCode)); p.Err == nil {
						*field(p) = answer.Offset
					}
				}
			}
		}
		return nil
	})
	for _, t := range lot {
		for i := range t.Partitions {
			if p := &t.Partitions[i]; *field(p) < 0 {
				p.Err = cmp.Or(p.Err, failure, error(fault.New(fault.SourceUnavailable, "the source gave no offset for partition %d of %s", i, t.Name)))
				first = cmp.Or(first, p.Err)
			}
		}
	}
	return first
}

// Sizes fills in each partition's Bytes with those of its largest replica. They stay -1 where the source does not tell.
func (s *Source) Sizes(ctx context.Context, topics []Topic) {
	all := byName{}
	for i := range topics {
		all[topics[i].Name] = &topics[i]
	}
	_ = ask(ctx, s, kmsg.NewPtrDescribeLogDirsRequest(), func(resp *kmsg.DescribeLogDirsResponse) error {
		for _, dir := range resp.Dirs {
			for _, t := range dir.Topics {
				for _, replica := range t.Partitions {
					if p := all.partition(t.Topic, replica.Partition); p != nil {
						p.Bytes = max(p.Bytes, replica.Size)
					}
				}
			}
		}
		return nil
	})
}
