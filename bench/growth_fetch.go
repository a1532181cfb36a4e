package main

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func fetchGrowthRows() []Row {
	side := func(name string, partitions int) Side {
		return Side{Name: name, Peer: oncelogPeer(1), Run: func(t *Trial) error { return oneAmongMany(t, partitions) }}
	}
	return []Row{{
		Name: "grow-fetch", Work: "one record at a time to a consumer of 20,000 partitions instead of 200", Order: 805, Cold: true, Rounds: 1,
		Sides:   []Side{side("oncelog", 20_000), side("a hundredth", 200)},
		Targets: []Target{atMost(CPU, 2, "a hundredth")},
	}}
}

// oneAmongMany writes each record once the last has been read. The same 200 partitions take the
// writes on both sides. The consumer is a raw fetch session: franz-go walks all its partitions for
// each request, and at the rate that leaves, the server's CPU is mostly its upkeep of idle partitions.
func oneAmongMany(t *Trial, partitions int) error {
	const written = 200
	topic, err := t.Topic(partitions)
	if err != nil {
		return err
	}
	producer, producerErr := t.dial()
	consumer, consumerErr := t.dial()
	if err := errors.Join(producerErr, consumerErr); err != nil {
		return err
	}
	position := func(partition, offset int) kmsg.FetchRequestTopicPartition {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(partition), int64(offset), 1<<20
		return p
	}
	fetch := kmsg.NewPtrFetchRequest()
	fetch.Version, fetch.SessionEpoch, fetch.Topics = 11, 0, []kmsg.FetchRequestTopic{{Topic: topic}}
	for i := range partitions {
		fetch.Topics[0].Partitions = append(fetch.Topics[0].Partitions, position(i, 0))
	}
	fetched := &kmsg.FetchResponse{Version: fetch.Version}
	if err := errors.Join(consumer.send(fetch), consumer.receive(fetched)); err != nil {
		return err
	}
	fetch.SessionID, fetch.MinBytes, fetch.MaxWaitMillis = fetched.SessionID, 1, int32(time.Minute.Milliseconds())
	fetch.Topics[0].Partitions = nil

	batch, sent := encodeBatch(1, payload(100)), 0
	pass := func(int) (int64, error) {
		partition, offset := sent%written, sent/written
		sent++
		fetch.SessionEpoch++
		produce := &kmsg.ProduceRequest{Version: 8, Acks: -1, Topics: []kmsg.ProduceRequestTopic{
			{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: int32(partition), Records: batch}}},
		}}
		if err := errors.Join(consumer.send(fetch), producer.send(produce), producer.receive(produce.ResponseKind()), consumer.receive(fetched)); err != nil {
			return 0, err
		}
		if len(fetched.Topics) != 1 || len(fetched.Topics[0].Partitions) != 1 || len(fetched.Topics[0].Partitions[0].RecordBatches) != len(batch) {
			return 0, errors.Join(errors.New("the reply does not hold just the record that was written"), kerr.ErrorForCode(fetched.ErrorCode))
		}
		fetch.Topics[0].Partitions = []kmsg.FetchRequestTopicPartition{position(partition, offset+1)}
		return 1, nil
	}
	for range written { // Each partition gets its first segment.
		if _, err := pass(0); err != nil {
			return err
		}
	}
	return t.Repeat(1, pass)
}

func (c *rawConn) send(req kmsg.Request) error {
	_, err := c.Write(frameOf(req))
	return err
}

// receive reads a reply of a version without tagged fields.
func (c *rawConn) receive(resp kmsg.Response) error {
	reply, err := c.readFrame()
	if err != nil {
		return err
	}
	return resp.ReadFrom(reply[4:])
}
