package node

import (
	"context"
	"fmt"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/partition"
)

// every runs work at an interval until the node closes. It logs a failure once, and
// again only when its text changes, so that a lasting fault does not flood the log.
func (n *Node) every(interval time.Duration, what string, work func(context.Context) error) {
	n.workers.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		report := n.reporter(what)
		for {
			select {
			case <-ticker.C:
				report(work(n.life))
			case <-n.life.Done():
				return
			}
		}
	})
}

func (n *Node) reporter(what string) func(error) {
	var last string
	return func(err error) {
		switch {
		case err == nil:
			last = ""
		case n.life.Err() != nil || fault.Retriable(err) || err.Error() == last:
		default:
			last = err.Error()
			n.log.Error(what+" failed", "error", err)
		}
	}
}

// startWork starts the background work, once the driver is open.
func (n *Node) startWork() {
	n.every(settings.Millis(n.cfg.Settings.RetentionCheckIntervalMs), "retention", n.maintain)
	n.every(diskCheckEvery, "freeing the journal on a full disk", n.checkDisk)
	n.every(idExpiryEvery, "expiring IDs", n.expireIDs)
	n.every(keysRetireEvery, "retiring fingerprint keys", n.retireKeysIfLeading)
	if n.Clustered() {
		n.reporter("measuring the disk")(n.checkDisk(n.life)) // A snapshot may be offered at once.
		n.every(forgottenCheckEvery, "aborting forgotten transactions", n.abortForgottenTxns())
	}
	n.workers.Go(n.runAudits)
	n.startCompaction()
	n.startFileWork()
	n.driver.HandleNode(n.serveNode)
}

// maintain runs retention, rolls and expiry on those of this node's partitions in which any is due.
func (n *Node) maintain(ctx context.Context) error {
	var due []LocalPartition
	survey := partition.Survey{ProducerExpiry: settings.Millis(n.SettingsIn(n.View()).ProducerIDExpirationMs)}
	for p := range n.eachPartition {
		if p.Replica.Status().Err == nil && survey.Due(p.Machine) {
			due = append(due, p)
		}
	}
	return fanout.Each(ctx, due, func(ctx context.Context, _ int, p LocalPartition) error {
		if err := p.Machine.Maintain(ctx); err != nil && !n.View().Removed(p.Shard) {
			return fmt.Errorf("%s: %w", p.Partition, err)
		}
		return nil
	})
}
