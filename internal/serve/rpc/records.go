package rpc

import (
	"cmp"
	"context"
	"time"

	"connectrpc.com/connect"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

const (
	// responseBytes keeps a read's messages under the 4 MiB that gRPC clients accept by default.
	responseBytes = 1 << 20
	defaultLease  = 30 * time.Second
	leaseMax      = 24 * time.Hour
	ownerBytesMax = 256
)

type recordService struct{ b *broker.Broker }

func (s recordService) Append(ctx context.Context, req *oncelogv1.AppendRequest) (*oncelogv1.AppendResponse, error) {
	if req.Partition == nil && (req.ExpectedOffset != nil || req.Writer != 0) {
		return nil, fault.New(fault.InvalidRequest, "expected_offset and writer need a partition")
	}
	for i, r := range req.Records {
		if r.GetTime() != nil && !r.Time.IsValid() {
			return nil, fault.New(fault.InvalidTimestamp, "record %d: its time is not a valid timestamp", i)
		}
	}
	records := protoconv.ToRecords(req.Records)
	var t *meta.Topic
	var err error
	if req.TopicId == "" {
		t, err = s.b.TopicForAppend(ctx, req.Topic, records)
	} else {
		t, err = findTopic(ctx, s.b, req.Topic, req.TopicId)
	}
	if err != nil {
		return nil, err
	}
	results, err := s.append(ctx, t, req, records)
	if err != nil {
		return nil, err
	}
	res := protoconv.FromResults(results)
	res.TopicPartitions, res.Node = int32(len(t.Partitions)), int32(s.b.NodeID())
	if req.Partition != nil || len(t.Partitions) == 1 {
		res.Leader = int32(s.b.Leader(t.Partitions[req.GetPartition()]).Node)
	}
	return res, nil
}

func (s recordService) append(ctx context.Context, t *meta.Topic, req *oncelogv1.AppendRequest, records []record.Record) ([]record.Result, error) {
	if want := int(req.ExpectedPartitions); want != 0 && want != len(t.Partitions) {
		return nil, fault.New(fault.PolicyViolation, "topic %q went from %d to %d partitions, so this append cannot be retried safely; an earlier attempt may have been stored",
			t.Name, want, len(t.Partitions))
	}
	session := partition.Session{ID: req.Session.GetId(), Sequence: req.Session.GetSequence()}
	if req.Partition == nil {
		return s.b.AppendRoutedOnce(ctx, t, records, session)
	}
	p, err := broker.PartitionOf(t, *req.Partition)
	if err != nil {
		return nil, err
	}
	return s.b.Append(ctx, p, &partition.AppendRequest{
		Records: records, Expect: req.GetExpectedOffset(), HasExpect: req.ExpectedOffset != nil, Writer: req.Writer, Session: session,
	})
}

func (s recordService) Read(ctx context.Context, req *oncelogv1.ReadRequest, stream *connect.ServerStream[oncelogv1.ReadResponse]) (err error) {
	sel := broker.Selection{Last: req.Last, Key: req.Key, Follow: req.Follow, Uncommitted: req.Uncommitted, Resume: req.Resume, Ends: req.Ends}
	if req.Partition != nil {
		sel.Partitions = []int32{*req.Partition}
	}
	if sel.From, err = parsePosition(req.From); err != nil {
		return err
	}
	if sel.To, err = parsePosition(req.To); err != nil {
		return err
	}
	t, err := findTopic(ctx, s.b, req.Topic, req.TopicId)
	if err != nil {
		return err
	}
	reader, err := s.b.Select(ctx, t, sel)
	if err != nil {
		return err
	}
	if err := stream.Send(&oncelogv1.ReadResponse{Resume: reader.Starts(), Ends: reader.Ends(), TopicId: t.ID.String()}); err != nil {
		return err
	}
	for records, err := range reader.Batches(ctx) {
		for err == nil && len(records) > 0 {
			n := protoconv.Fitting(records, responseBytes)
			err = stream.Send(&oncelogv1.ReadResponse{Records: protoconv.FromRecords(records[:n])})
			records = records[n:]
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s recordService) GetOffsets(ctx context.Context, req *oncelogv1.GetOffsetsRequest) (*oncelogv1.GetOffsetsResponse, error) {
	p, err := findPartition(ctx, s.b, req)
	if err != nil {
		return nil, err
	}
	ends, err := s.b.Tell(ctx, p)
	if err != nil {
		return nil, err
	}
	return &oncelogv1.GetOffsetsResponse{Start: ends.Start, End: ends.High}, nil
}

func (s recordService) OpenWriter(ctx context.Context, req *oncelogv1.OpenWriterRequest) (*oncelogv1.OpenWriterResponse, error) {
	switch {
	case req.Writer == 0:
		return nil, fault.New(fault.InvalidRequest, "writer must be a random number that is not zero")
	case req.LeaseMs < 0 || req.LeaseMs > leaseMax.Milliseconds():
		return nil, fault.New(fault.InvalidRequest, "lease_ms must be from 0 to %d", leaseMax.Milliseconds())
	case len(req.Owner) > ownerBytesMax:
		return nil, fault.New(fault.InvalidRequest, "a writer's name may be at most %d bytes", ownerBytesMax)
	}
	p, err := findPartition(ctx, s.b, req)
	if err == nil {
		lease := cmp.Or(time.Duration(req.LeaseMs)*time.Millisecond, defaultLease)
		_, err = s.b.AcquireWriter(ctx, p, &partition.WriterRequest{Token: req.Writer, Owner: req.Owner, Lease: lease, TakeOver: req.TakeOver})
	}
	return &oncelogv1.OpenWriterResponse{}, err
}

func (s recordService) RenewWriter(ctx context.Context, req *oncelogv1.RenewWriterRequest) (*oncelogv1.RenewWriterResponse, error) {
	p, err := findPartition(ctx, s.b, req)
	if err == nil {
		err = s.b.RenewWriter(ctx, p, req.Writer)
	}
	return &oncelogv1.RenewWriterResponse{}, err
}

func (s recordService) ReleaseWriter(ctx context.Context, req *oncelogv1.ReleaseWriterRequest) (*oncelogv1.ReleaseWriterResponse, error) {
	p, err := findPartition(ctx, s.b, req)
	if err == nil {
		err = s.b.ReleaseWriter(ctx, p, req.Writer)
	}
	return &oncelogv1.ReleaseWriterResponse{}, err
}
