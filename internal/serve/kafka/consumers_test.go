package kafka

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/shard"
)

func TestTheNewGroupProtocolsWaitForTheirRules(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe, kmsg.ShareGroupHeartbeat, kmsg.ShareFetch, kmsg.AlterShareGroupOffsets} {
		offered := func(rules uint16) bool {
			return slices.ContainsFunc(apis.offered(rules), func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == key.Int16() })
		}
		expect(t, key.Name()+" before and after", []bool{offered(shard.Rules1), offered(shard.Rules2)}, []bool{false, true})
	}
}
