package settings

import (
	"maps"
	"slices"
	"strconv"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// MinInSync names the setting that asks for a number of copies of each acknowledged write.
const MinInSync = "min.insync.replicas"

// unkept lists the settings with no effect that promise safety in Kafka, each with a test
// for the canonical values that would be a false promise here.
var unkept = map[string]struct {
	refuses func(value string) bool
	why     string
}{
	"log.cleaner.enable":                       {isNot("true"), "the cleaner always runs; take compact out of a topic's cleanup.policy instead"},
	"remote.storage.enable":                    {isNot("false"), "there is no tiered storage, so no record would be copied to it"},
	"message.timestamp.difference.max.ms":      {isNot(longMaxStr), "set message.timestamp.before.max.ms and message.timestamp.after.max.ms instead"},
	"offsets.topic.replication.factor":         {above(3), "groups have at most three replicas"},
	"transaction.state.log.replication.factor": {above(3), "transactions have at most three replicas"},
	"transaction.state.log.min.isr":            {above(2), "a transaction's state waits for two of its three replicas"},
}

func isNot(want string) func(string) bool { return func(value string) bool { return value != want } }

func above(most int) func(string) bool {
	return func(value string) bool {
		n, _ := strconv.Atoi(value)
		return n > most
	}
}

// CheckPromises refuses canonical values that promise what no server here does. It is for
// values that are being given: those that are stored must still parse.
func CheckPromises(values Values) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if u, ok := unkept[name]; ok && u.refuses(values[name]) {
			return fault.New(fault.InvalidSetting, "%s=%s cannot be honoured: %s", name, values[name], u.why)
		}
	}
	return nil
}

// CheckMinInSync refuses a min.insync.replicas that a majority of the replicas does not meet.
// As in Kafka, it asks for no more than there are. Replicas below 1 are the automatic three.
func CheckMinInSync(value string, replicas int) error {
	if replicas < 1 {
		replicas = 3
	}
	want, _ := strconv.Atoi(value)
	if majority := replicas/2 + 1; min(want, replicas) > majority {
		return fault.New(fault.InvalidSetting, "%s=%d cannot be honoured with %d replicas, since a write waits for %d of them; "+
			"ask for %d, or for %d replicas", MinInSync, want, replicas, majority, majority, 2*want-1)
	}
	return nil
}

// CheckQuota refuses a backlog quota that is being given to a topic whose cursors hold nothing back.
// old and next are the topic's canonical overrides, and all is next with the defaults.
func CheckQuota(old, next, all Values) error {
	const quota = "backlog.quota.bytes"
	if next[quota] == old[quota] || only(quota, next).BacklogQuotaBytes < 0 || only("retention.cursors", all).RetentionCursors != CursorsIgnore {
		return nil
	}
	return fault.New(fault.InvalidSetting, "%s=%s cannot be honoured while retention.cursors is ignore, since no cursor then holds records back; "+
		"set retention.cursors=wait with it", quota, next[quota])
}

// CheckUnsynced refuses canonical values that ask for syncs, for a node that does none.
func CheckUnsynced(values Values) error {
	for _, name := range []string{"flush.messages", "flush.ms"} {
		if value, ok := values[name]; ok && value != longMaxStr {
			return fault.New(fault.InvalidSetting, "%s=%s cannot be honoured under --sync never; run without that, or unset %s", name, value, name)
		}
	}
	return nil
}
