package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/shard"
)

// feature is one of Kafka's feature levels. Clients switch protocols when they see one, on
// every node at once, so it stays at 0 until the rules that bring it are in force.
type feature struct {
	name  string
	level int16
	since uint16 // the version of the rules
}

var features = []feature{
	{name: "group.version", level: 1, since: shard.Rules2},
	{name: "share.version", level: 2, since: shard.Rules2},
	{name: "transaction.version", level: 2, since: shard.Rules2},
}

func (f feature) levelUnder(rules uint16) int16 {
	if rules < f.since {
		return 0
	}
	return f.level
}

// featureLevelZeroFrom is the first version of ApiVersions whose clients can read a range from 0.
const featureLevelZeroFrom = 4

func advertiseFeatures(resp *kmsg.ApiVersionsResponse, rules uint16) {
	resp.FinalizedFeaturesEpoch = int64(rules) // Java's client reads the levels again only when this rises.
	for _, f := range features {
		if resp.Version >= featureLevelZeroFrom {
			resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MaxVersion: f.level})
		}
		if level := f.levelUnder(rules); level > 0 {
			resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: f.name, MinVersionLevel: level, MaxVersionLevel: level})
		}
	}
}
