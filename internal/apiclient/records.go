package apiclient

import (
	"cmp"
	"context"
	"iter"
	"math/rand/v2"
	"time"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

const (
	// An append that has had no answer in attemptTimeout, and a second more for each
	// slowLinkBytes, is sent again through the next address.
	attemptTimeout  = 10 * time.Second
	slowLinkBytes   = 64 << 10
	idleSessionsMax = 256
	// resendFor is how long an append may be sent again. A partition forgets a session after an hour.
	resendFor = 30 * time.Minute
)

// Token returns a random number that is not zero.
func Token() uint64 { return rand.Uint64() | 1 }

// Append sends req under a session, so that it is stored once however often it has to be sent.
// partitions is how many the topic was last known to have, or zero. After a retriable error
// or the end of ctx, the records may or may not have been stored.
func (c *Conn) Append(ctx context.Context, req *oncelogv1.AppendRequest, records []record.Record, partitions int32) (*oncelogv1.AppendResponse, error) {
	size := 0
	for i := range records {
		size += protoconv.Size(&records[i])
	}
	if size > protoconv.MessageBytesMax {
		return nil, fault.New(fault.RequestTooLarge, "an append over the network may hold at most %d MiB: split it", protoconv.MessageBytesMax>>20)
	}
	req.Records = protoconv.FromRecords(records)
	select {
	case req.Session = <-c.sessions:
	default:
		req.Session = &oncelogv1.Session{Id: Token()}
	}
	req.Session.Sequence++
	defer func() {
		select {
		case c.sessions <- req.Session:
		default:
		}
	}()

	var res *oncelogv1.AppendResponse
	var err error
	began := time.Now().Round(0) // The system clock also counts the time that a machine sleeps.
	for backoff := new(Backoff); ; {
		if res, err = c.appendOnce(ctx, req, attemptTimeout+time.Duration(size/slowLinkBytes)*time.Second); err == nil {
			break
		}
		if err := backoff.Wait(ctx, c, err); err != nil {
			return nil, err
		}
		if time.Since(began) > resendFor {
			return nil, err
		}
		if req.Partition == nil {
			req.ExpectedPartitions = partitions
		}
	}
	if len(res.Offsets) != len(records) || len(res.Partitions) != len(records) {
		return nil, fault.New(fault.Internal, "the server answered for %d records, not %d", len(res.Offsets), len(records))
	}
	return res, nil
}

func (c *Conn) appendOnce(ctx context.Context, req *oncelogv1.AppendRequest, timeout time.Duration) (*oncelogv1.AppendResponse, error) {
	log := logName{req.Topic, *cmp.Or(req.Partition, new(int32(anyPartition)))}
	way, turn := &route{wanted: c.leaders.choose(log), used: anyServer}, c.current.Load()
	attempt, cancel := context.WithTimeout(context.WithValue(ctx, routeKey{}, way), timeout)
	defer cancel()
	res, err := c.records.Append(attempt, req)
	if err == nil {
		c.leaders.learn(log, way.used, res.Node, res.Leader)
		return res, nil
	}
	if ctx.Err() != nil || way.used == anyServer {
		return nil, err
	}
	if attempt.Err() != nil {
		c.current.CompareAndSwap(turn, turn+1)
		err = fault.New(fault.Timeout, "%s did not answer an append in time", c.servers[way.used])
	}
	if fault.Retriable(err) {
		c.leaders.shun(way.used)
	}
	return nil, err
}

// Read yields batches of the records that req selects. When the stream breaks it goes on
// after the last record yielded, so none is missed or repeated. It changes req as it goes.
// An error is the last thing yielded.
func (c *Conn) Read(ctx context.Context, req *oncelogv1.ReadRequest) iter.Seq2[[]*oncelogv1.Record, error] {
	return func(yield func([]*oncelogv1.Record, error) bool) {
		for backoff := new(Backoff); ; {
			err := c.readOnce(ctx, req, func(records []*oncelogv1.Record) bool {
				*backoff = Backoff{}
				return len(records) == 0 || yield(records, nil)
			})
			if err == nil {
				return
			}
			if err := backoff.Wait(ctx, c, err); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// settledAfter is how long a stream must last to count as a success, which resets the backoff.
const settledAfter = time.Second

func (c *Conn) readOnce(ctx context.Context, req *oncelogv1.ReadRequest, emit func([]*oncelogv1.Record) bool) error {
	stream, err := c.records.Read(ctx, req)
	if err != nil {
		return err
	}
	defer stream.Close()
	if !stream.Receive() {
		return stream.Err()
	}
	first, opened := stream.Msg(), time.Now()
	req.Resume, req.Ends, req.TopicId = first.Resume, first.Ends, first.TopicId
	if req.Resume == nil {
		req.Resume = map[int32]int64{}
	}
	for stream.Receive() {
		records := stream.Msg().Records
		for i, r := range records {
			if i+1 == len(records) || records[i+1].Partition != r.Partition {
				req.Resume[r.Partition] = r.Offset + 1
			}
		}
		if !emit(records) {
			return nil
		}
	}
	if time.Since(opened) > settledAfter {
		emit(nil) // An idle stream that lasted counts as progress.
	}
	return stream.Err()
}
