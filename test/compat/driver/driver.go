package driver

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// A Job says what a driver does.
type Job struct {
	Client  string   `json:"client"` // Also the Kafka client ID.
	Op      string   `json:"op"`     // Produce, Read or Join.
	Brokers []string `json:"brokers"`
	Topic   string   `json:"topic"`

	Codec           string `json:"codec"`           // Produce: none, gzip, snappy, lz4 or zstd.
	Murmur2         bool   `json:"murmur2"`         // Produce: route keys as Java does, not by the client's default.
	TransactionalID string `json:"transactionalId"` // Produce.

	Partitions int    `json:"partitions"` // Read: how many the topic has.
	Group      string `json:"group"`      // Join.
	Reset      string `json:"reset"`      // Join: earliest or latest, where there is no valid position.
	// ConsumerProtocol has Java, confluent-kafka or franz-go join with group.protocol=consumer.
	ConsumerProtocol bool `json:"consumerProtocol"`
}

// The operations.
const (
	Produce = "produce"
	Read    = "read" // Every partition from its start, without a group.
	Join    = "join" // As a member of a group.
)

// Every driver uses these, so that a killed member is soon noticed.
const (
	SessionTimeout = 4 * time.Second
	Heartbeat      = 300 * time.Millisecond
	CommitInterval = 200 * time.Millisecond
	FetchWait      = 500 * time.Millisecond
)

type operation func(context.Context, Job) error

var operations = map[string]map[string]operation{
	"franz-go": {Produce: franzProduce, Read: franzConsume, Join: franzConsume},
	"sarama":   {Produce: saramaProduce, Read: saramaRead, Join: saramaJoin},
	"kafka-go": {Produce: kafkaGoProduce, Read: kafkaGoRead, Join: kafkaGoJoin},
}

// Run does a job, given as JSON, on this process's standard streams.
func Run(jobJSON string) error {
	var job Job
	if err := json.Unmarshal([]byte(jobJSON), &job); err != nil {
		return err
	}
	op, ok := operations[job.Client][job.Op]
	if !ok {
		return fmt.Errorf("no Go client %q with an operation %q", job.Client, job.Op)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return op(ctx, job)
}

const idHeader = "id"

type input struct{ key, value, id []byte }

func inputs() iter.Seq[input] {
	orNil := func(s string) []byte {
		if s == "" {
			return nil
		}
		return []byte(s)
	}
	return func(yield func(input) bool) {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			key, rest, _ := strings.Cut(lines.Text(), "\t")
			value, id, _ := strings.Cut(rest, "\t")
			if !yield(input{orNil(key), []byte(value), orNil(id)}) {
				return
			}
		}
	}
}

// printRecord prints with one write, so several goroutines may call it.
func printRecord[H any](partition int, offset int64, at time.Time, key, value []byte, headers []H, pair func(H) (string, []byte)) {
	pairs := make([]string, len(headers))
	for i, h := range headers {
		name, value := pair(h)
		pairs[i] = name + "=" + string(value)
	}
	fmt.Printf("%d\t%d\t%d\t%s\t%s\t%s\n", partition, offset, at.UnixMilli(), key, strings.Join(pairs, ","), value)
}

// unlessStopped hides the error that SIGTERM causes.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}
