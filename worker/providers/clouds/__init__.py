"""Calls judge models through Amazon Bedrock, Google Vertex, Azure OpenAI and Microsoft Foundry."""
