package kafka

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// ApiVersions v0-4. A version that is too new gets a v0 reply that says which to try, and
// the connection stays open.
func serveAPIVersions(c *conn, h header, body []byte) error {
	if h.version >= h.api.min && h.version <= h.api.max {
		return serveDecoded(c, h, body, apiVersions)
	}
	c.settle()
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = fault.Unsupported.Kafka()
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{advertise(h.api)}
	return c.reply(h, func() kmsg.Response { return resp })
}

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func apiVersions(c *call, req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) {
	if req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)) {
		resp.ErrorCode = fault.InvalidRequest.Kafka()
		return
	}
	rules := c.broker.Rules()
	resp.ApiKeys = c.conn.server.apis.offered(rules)
	advertiseFeatures(resp, rules)
}

// offered lists the requests to advertise under a version of the rules.
func (t *apiTable) offered(rules uint16) (keys []kmsg.ApiVersionsResponseApiKey) {
	for _, a := range t {
		if a != nil && a.since <= rules {
			keys = append(keys, advertise(a))
		}
	}
	return keys
}

func advertise(a *api) kmsg.ApiVersionsResponseApiKey {
	key := kmsg.ApiVersionsResponseApiKey{ApiKey: a.key, MinVersion: a.min, MaxVersion: a.max}
	if a.key == kmsg.Produce.Int16() {
		key.MinVersion = 0 // Older librdkafka compresses only for a broker that lists v0.
	}
	return key
}
