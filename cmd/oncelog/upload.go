package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/protoconv"
)

// uploadBatchBytes is the size at which a batch takes no more records.
const uploadBatchBytes = 2 << 20

// upload appends a stream of records to a topic, in order. One batch is in flight while the
// next fills, and whatever has gathered is sent as soon as it can be, so a slow source is not delayed.
type upload struct {
	conn       *apiclient.Conn
	topic      string
	partition  *int32
	partitions int32 // of the topic, once known

	// These are the outcome, for after run.
	stored, duplicates int64
	refusedOne         bool // the error is about the record after those counted
	inDoubt            int  // records after those counted that may have been stored

	mu      sync.Mutex
	changed sync.Cond
	filling *uploadBatch
	ended   bool // no more is added
	endErr  error
}

type uploadBatch struct {
	records []record.Record
	origins []origin
	bytes   []byte // of the keys and values
	size    int
}

// origin says where a record came from.
type origin struct {
	name string
	line int64 // zero if name says it all
}

func (o origin) String() string {
	if o.line == 0 {
		return o.name
	}
	return fmt.Sprintf("%s: line %d", o.name, o.line)
}

func newUpload(conn *apiclient.Conn, topic string, partition *int32) *upload {
	u := &upload{conn: conn, topic: topic, partition: partition, filling: new(uploadBatch)}
	u.changed.L = &u.mu
	return u
}

var errInterrupted = errors.New("interrupted")

// run calls source, which calls add, and returns once all that it added is durable or the
// upload has failed. It does not wait for a source that is blocked on its input.
// When ctx ends, the batch in flight is still finished, so that the counts are exact.
func (u *upload) run(ctx context.Context, source func() error) error {
	go func() { u.end(source()) }()
	defer context.AfterFunc(ctx, func() { u.end(errInterrupted) })()
	defer u.end(errInterrupted)
	for batch := new(uploadBatch); ; {
		u.mu.Lock()
		for len(u.filling.records) == 0 && !u.ended {
			u.changed.Wait()
		}
		*batch = uploadBatch{records: batch.records[:0], origins: batch.origins[:0], bytes: batch.bytes[:0]}
		batch, u.filling = u.filling, batch
		err := u.endErr
		u.changed.Broadcast()
		u.mu.Unlock()
		if len(batch.records) == 0 {
			return err
		}
		if err := u.send(context.WithoutCancel(ctx), batch.records, batch.origins); err != nil {
			return err
		}
	}
}

func (u *upload) end(err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.ended {
		u.ended, u.endErr = true, err
		u.changed.Broadcast()
	}
}

// add copies r's key and value into the next batch. It waits while that is full.
func (u *upload) add(r *record.Record, from origin) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	for u.filling.size >= uploadBatchBytes && !u.ended {
		u.changed.Wait()
	}
	if u.ended {
		return errInterrupted
	}
	b, copied := u.filling, *r
	copied.Key, copied.Value = b.keep(r.Key), b.keep(r.Value)
	b.records, b.origins, b.size = append(b.records, copied), append(b.origins, from), b.size+protoconv.Size(r)
	if len(b.records) == 1 {
		u.changed.Broadcast()
	}
	return nil
}

func (b *uploadBatch) keep(data []byte) []byte {
	if len(data) == 0 {
		return data[:0:0] // nil stays nil
	}
	b.bytes = append(b.bytes, data...)
	return b.bytes[len(b.bytes)-len(data):]
}

// aboutOneRecord matches the server's refusal of a whole request for the sake of one record.
var aboutOneRecord = regexp.MustCompile(`(?s)^record (\d+): (.*)`)

func (u *upload) send(ctx context.Context, records []record.Record, origins []origin) error {
	res, err := u.conn.Append(ctx, &oncelogv1.AppendRequest{Topic: u.topic, Partition: u.partition}, records, u.partitions)
	if err == nil {
		u.partitions = res.TopicPartitions
		for _, offset := range res.Offsets {
			if offset < 0 {
				u.duplicates++
			} else {
				u.stored++
			}
		}
		return nil
	}
	if parts := aboutOneRecord.FindStringSubmatch(err.Error()); parts != nil {
		if bad, _ := strconv.Atoi(parts[1]); bad < len(records) {
			if bad > 0 {
				if err := u.send(ctx, records[:bad], origins[:bad]); err != nil {
					return err
				}
			}
			u.refusedOne = true
			return fault.New(fault.CodeOf(err), "%s: %s", origins[bad], parts[2])
		}
	}
	unanswered := fault.Retriable(err) || fault.CodeOf(err).Class() == fault.ClassInternal
	if (unanswered && u.conn.Reached()) || strings.Contains(err.Error(), "were stored") {
		u.inDoubt = len(records)
	}
	if u.stored+u.duplicates == 0 && u.inDoubt == 0 {
		return err
	}
	return fmt.Errorf("%s: %w", origins[0], err)
}
