package driver

import (
	"context"
	"log"

	"github.com/IBM/sarama"
)

func saramaConfig(job Job) *sarama.Config {
	c := sarama.NewConfig()
	c.ClientID = job.Client
	c.Consumer.IsolationLevel = sarama.ReadCommitted
	c.Consumer.MaxWaitTime = FetchWait
	return c
}

func saramaProduce(_ context.Context, job Job) error {
	c := saramaConfig(job)
	c.Producer.Idempotent, c.Producer.RequiredAcks, c.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
	c.Producer.Retry.Max = retriesMax
	if err := c.Producer.Compression.UnmarshalText([]byte(job.Codec)); err != nil {
		return err
	}
	if job.Murmur2 {
		c.Producer.Partitioner = sarama.NewMurmur2Partitioner
	}
	producer, err := sarama.NewAsyncProducer(job.Brokers, c)
	if err != nil {
		return err
	}
	go func() {
		defer producer.AsyncClose()
		for in := range inputs() {
			m := &sarama.ProducerMessage{Topic: job.Topic, Value: sarama.ByteEncoder(in.value)}
			if in.key != nil {
				m.Key = sarama.ByteEncoder(in.key)
			}
			if in.id != nil {
				m.Headers = []sarama.RecordHeader{{Key: []byte(idHeader), Value: in.id}}
			}
			producer.Input() <- m
		}
	}()
	if failure, failed := <-producer.Errors(); failed {
		return failure
	}
	return nil
}

func saramaPrint(m *sarama.ConsumerMessage) {
	printRecord(int(m.Partition), m.Offset, m.Timestamp, m.Key, m.Value, m.Headers,
		func(h *sarama.RecordHeader) (string, []byte) { return string(h.Key), h.Value })
}

func saramaRead(ctx context.Context, job Job) error {
	consumer, err := sarama.NewConsumer(job.Brokers, saramaConfig(job))
	if err != nil {
		return err
	}
	for p := range job.Partitions {
		partition, err := consumer.ConsumePartition(job.Topic, int32(p), sarama.OffsetOldest)
		if err != nil {
			return err
		}
		go func() {
			for m := range partition.Messages() {
				saramaPrint(m)
			}
		}()
	}
	<-ctx.Done()
	return nil
}

func saramaJoin(ctx context.Context, job Job) error {
	c := saramaConfig(job)
	c.Consumer.Group.Session.Timeout, c.Consumer.Group.Heartbeat.Interval = SessionTimeout, Heartbeat
	c.Consumer.Offsets.AutoCommit.Interval = CommitInterval
	if job.Reset == "earliest" {
		c.Consumer.Offsets.Initial = sarama.OffsetOldest
	}
	group, err := sarama.NewConsumerGroup(job.Brokers, job.Group, c)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := unlessStopped(ctx, group.Consume(ctx, []string{job.Topic}, saramaMember{})); err != nil {
			log.Print(err)
		}
	}
	return group.Close()
}

type saramaMember struct{}

func (saramaMember) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		saramaPrint(m)
		session.MarkMessage(m, "")
	}
	return nil
}
