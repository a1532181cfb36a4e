package driver

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"
)

const (
	// kafkaGoMessagesMax is how many messages go into one write.
	kafkaGoMessagesMax = 1000
	// retriesMax lets a producer outlast an election. By default sarama gives up after 0.3 seconds.
	retriesMax = 600
)

func kafkaGoProduce(ctx context.Context, job Job) error {
	w := &kafka.Writer{
		Addr: kafka.TCP(job.Brokers...), Topic: job.Topic, RequiredAcks: kafka.RequireAll, MaxAttempts: retriesMax,
		BatchTimeout: 5 * time.Millisecond, Transport: &kafka.Transport{ClientID: job.Client},
	}
	if err := w.Compression.UnmarshalText([]byte(job.Codec)); err != nil {
		return err
	}
	if job.Murmur2 {
		w.Balancer = kafka.Murmur2Balancer{}
	}
	var messages []kafka.Message
	for in := range inputs() {
		m := kafka.Message{Key: in.key, Value: in.value}
		if in.id != nil {
			m.Headers = []kafka.Header{{Key: idHeader, Value: in.id}}
		}
		if messages = append(messages, m); len(messages) == kafkaGoMessagesMax {
			if err := kafkaGoWrite(ctx, w, messages); err != nil {
				return err
			}
			messages = nil
		}
	}
	return errors.Join(kafkaGoWrite(ctx, w, messages), w.Close())
}

func kafkaGoWrite(ctx context.Context, w *kafka.Writer, messages []kafka.Message) error {
	err := w.WriteMessages(ctx, messages...)
	if each, ok := errors.AsType[kafka.WriteErrors](err); ok {
		return errors.Join(each...) // Its own text gives only a count.
	}
	return err
}

func kafkaGoConfig(job Job) kafka.ReaderConfig {
	return kafka.ReaderConfig{
		Brokers: job.Brokers, Topic: job.Topic, MaxWait: FetchWait, IsolationLevel: kafka.ReadCommitted,
		Dialer: &kafka.Dialer{ClientID: job.Client, Timeout: 10 * time.Second},
	}
}

func kafkaGoRead(ctx context.Context, job Job) error {
	g, readCtx := errgroup.WithContext(ctx)
	for p := range job.Partitions {
		c := kafkaGoConfig(job)
		c.Partition = p
		g.Go(func() error { return kafkaGoConsume(readCtx, c) })
	}
	return unlessStopped(ctx, g.Wait())
}

func kafkaGoJoin(ctx context.Context, job Job) error {
	c := kafkaGoConfig(job)
	c.GroupID, c.SessionTimeout, c.HeartbeatInterval = job.Group, SessionTimeout, Heartbeat
	c.CommitInterval, c.JoinGroupBackoff = CommitInterval, Heartbeat
	if job.Reset == "latest" {
		c.StartOffset = kafka.LastOffset
	}
	return unlessStopped(ctx, kafkaGoConsume(ctx, c))
}

func kafkaGoConsume(ctx context.Context, c kafka.ReaderConfig) error {
	r := kafka.NewReader(c)
	defer r.Close()
	for {
		m, err := r.FetchMessage(ctx)
		if err != nil {
			return err
		}
		printRecord(m.Partition, m.Offset, m.Time, m.Key, m.Value, m.Headers,
			func(h kafka.Header) (string, []byte) { return h.Key, h.Value })
		if c.GroupID != "" {
			if err := r.CommitMessages(ctx, m); err != nil {
				return err
			}
		}
	}
}
